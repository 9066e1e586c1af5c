"""The measurements of docs/domains.md."""
