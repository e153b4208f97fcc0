"""A batch of writes, as every kind of storage takes it."""

# Keys in order, each with its bytes, whole or in pieces, or None to delete it.
Writes = list[tuple[str, bytes | list[bytes] | None]]


def pieces_of(data: bytes | list[bytes]) -> list[bytes]:
    """One key's bytes as a list, however they were given."""
    return data if isinstance(data, list) else [data]
