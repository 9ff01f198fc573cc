"""A site with attribution on."""

import pytest

from tests.support.auditd import FakeAuditd


@pytest.fixture
def auditd(site):
    (site.home / "audit").mkdir()
    auditd = FakeAuditd(site.home / "audit/audit.log")
    site.configure(attribution={"audit_log": str(auditd.path)})
    return auditd
