"""The writer's part in following up: findings' files, decisions, drains and audits."""
