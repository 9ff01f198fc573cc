#!/bin/bash
# Builds the guest into the folder $1: disk.raw, vmlinuz and initrd.img. Run it as root.
set -euo pipefail
recipe=$(dirname "$0")
output=$1
tree=$output/tree

packages=(
    linux-image-amd64 systemd-sysv udev dbus procps e2fsprogs python3-venv
    nfs-kernel-server exfatprogs auditd sudo
)

# Packages that a test installs, and installed ones that it installs again.
download="mkdir -p /root/packages/new/partial /root/packages/again; cd /root/packages/again
    apt-get download coreutils sudo dpkg libpam-modules
    apt-get install --yes --download-only -o Dir::Cache::archives=/root/packages/new \\
        cron openssh-server logrotate libcap2-bin iputils-ping"

# The mirror, and the proxy if there is one, are those of the host's apt.
# shellcheck disable=SC2016
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 'Identifier: Packages' | sed -n 1p)
if [ -z "$mirror" ]; then
    echo "apt knows no Debian mirror. Add one to its sources, and run apt-get update." >&2
    exit 1
fi
apt-config dump Acquire::http Acquire::https >"$output/apt.conf"

# An initrd with only the disk's drivers is unpacked much sooner under emulation.
mmdebstrap --variant=apt --architectures=amd64 --include="${packages[*]}" --aptopt="$output/apt.conf" \
    --setup-hook='mkdir -p "$1/etc/initramfs-tools/conf.d"' \
    --setup-hook='echo MODULES=list >"$1/etc/initramfs-tools/conf.d/small"' \
    --setup-hook='printf "%s\n" virtio_pci virtio_blk ext4 crc32c >"$1/etc/initramfs-tools/modules"' \
    --customize-hook="chroot \"\$1\" sh -ec '$download'" \
    bookworm "$tree" "$mirror"

install -m 755 "$recipe/agent.py" "$tree/usr/local/sbin/test-agent"
install -m 644 "$recipe/agent.service" "$tree/etc/systemd/system/test-agent.service"
echo guest >"$tree/etc/hostname"
echo "127.0.0.1 localhost guest" >"$tree/etc/hosts"
echo "/dev/vda / ext4 defaults 0 0" >"$tree/etc/fstab"
: >"$tree/etc/resolv.conf"
chroot "$tree" sh -e <<'END'
useradd --create-home writer
useradd --create-home reader
systemctl enable test-agent
# A test starts what it needs of these. At every boot they would only cost time.
systemctl disable nfs-server nfs-client.target nfs-blkmap rpcbind.service rpcbind.socket e2scrub_reap auditd
systemctl mask apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer fstrim.timer
END

cp "$tree"/boot/vmlinuz-* "$output/vmlinuz"
cp "$tree"/boot/initrd.img-* "$output/initrd.img"
mke2fs -q -t ext4 -d "$tree" "$output/disk.raw" 4G
rm -r --one-file-system "$tree" "$output/apt.conf"
