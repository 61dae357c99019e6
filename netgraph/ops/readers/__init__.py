"""Ops that bring data in: from databases, and through queues."""
