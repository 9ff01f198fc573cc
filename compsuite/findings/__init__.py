"""Following up: a finding's page, the test of its criteria, and the standing audit. Nothing here records."""
