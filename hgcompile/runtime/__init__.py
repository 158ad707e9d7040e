"""The schema-independent part of a generated package. It needs only torch."""
