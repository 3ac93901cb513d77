"""tachy's generator, so that an oracle can be given the same random numbers."""

MASK = 0xFFFFFFFF


def philox(key: int, draw: int, block: int) -> tuple[int, int, int, int]:
    """The four 32-bit words of one block of Philox4x32-10."""
    a, b, c, d = block & MASK, block >> 32, draw & MASK, draw >> 32
    low, high = key & MASK, key >> 32
    for _ in range(10):
        first, second = 0xD2511F53 * a, 0xCD9E8D57 * c
        a, b, c, d = second >> 32 ^ b ^ low, second & MASK, first >> 32 ^ d ^ high, first & MASK
        low, high = (low + 0x9E3779B9) & MASK, (high + 0xBB67AE85) & MASK
    return a, b, c, d
