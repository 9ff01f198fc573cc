"""Writes by other users, and names that only a real kernel gives."""

# Far below `rescan_seconds`, so a change that is recorded by then did not wait for a rescan.
PROMPT_SECONDS = 30


def test_a_slow_write_by_another_user_in_a_new_folder_is_one_created(guest, service):
    service.start()
    # The file is opened while the daemon is paused, as when it is busy, so no watch sees the open.
    pid = service.show("MainPID")
    guest.sh(f"""
        kill -STOP {pid}
        (until [ -s {service.root}/1/call.wav ]; do sleep 0.1; done; kill -CONT {pid}) &
    """)
    expected = []
    for folder in "123":
        write = f"mkdir {folder}; (echo first; sleep 2; echo second) >{folder}/call.wav"
        guest.sh(f"cd {service.root}; {write}", user="writer")
        expected += [f"created root/{folder}", f"created root/{folder}/call.wav"]
    service.settle()
    assert sorted(service.changes()) == sorted(expected)


def test_a_change_of_case_on_exfat_is_one_moved(guest, service):
    image = f"{service.home}/exfat.img"
    guest.sh(f"truncate -s 8M {image}; mkfs.exfat {image}; mount -o uid=writer {image} {service.root}")
    guest.sh(f"echo {{}} >{service.root}/call.json", user="writer")
    service.start()
    # To the kernel both names are one file, so the rename has to go through a third.
    rename = "import os; os.rename('call.json', 'third'); os.rename('third', 'Call.json')"
    guest.sh(f'cd {service.root}; python3 -c "{rename}"', user="writer")
    assert guest.sh(f"ls {service.root}") == "Call.json\n"
    service.until_event(event="moved")
    # A later event shows that the rename has been dealt with in full.
    guest.sh(f"echo one >{service.root}/later.txt", user="writer")
    service.settle(PROMPT_SECONDS)
    assert service.changes() == ["moved root/Call.json", "created root/later.txt"]


def test_a_bind_mounted_file_is_live_under_both_names(guest, service):
    inside, outside = f"{service.root}/app.json", f"{service.home}/other.json"
    guest.sh(f"echo covered >{inside}; echo other >{outside}", user="writer")
    service.start()
    guest.sh(f"mount --bind {outside} {inside}")
    service.settle(PROMPT_SECONDS)
    for name in (inside, outside):
        guest.sh(f"echo more >>{name}", user="writer")
        service.settle(PROMPT_SECONDS)
    assert service.changes() == ["modified root/app.json"] * 3
