//! Finds where a JSON value ends, without parsing it.
//!
//! Only quotes, backslashes and brackets matter, and brackets are counted, not matched. So any depth
//! costs the same, and a malformed value is left for its own decoding to refuse.

use memchr::memchr2;

const BLOCK: usize = 64;

/// The state of a search for the end of one value, whose bytes may come in pieces.
#[derive(Default)]
pub(crate) struct Scanner {
    value: Value,
    depth: usize,
    in_string: bool,
    /// Whether the next byte follows a backslash.
    escaped: bool,
}

#[derive(Default)]
enum Value {
    #[default]
    Unseen,
    Container,
    String,
    /// A number, `true`, `false` or `null`.
    Word,
}

impl Scanner {
    /// Returns how many of `bytes` the value takes, if it ends among them. The first piece must start
    /// with the value.
    #[inline]
    pub(crate) fn feed(&mut self, bytes: &[u8]) -> Option<usize> {
        if let Value::Unseen = self.value {
            self.value = match bytes.first()? {
                b'{' | b'[' => Value::Container,
                b'"' => {
                    self.value = Value::String;
                    return self.string_end(bytes, 1);
                }
                _ => Value::Word,
            };
        }
        match self.value {
            Value::Container => self.container_end(bytes),
            Value::String => self.string_end(bytes, 0),
            _ => bytes.iter().position(|byte| !byte.is_ascii_alphanumeric() && !b"+-.".contains(byte)),
        }
    }

    #[inline]
    fn string_end(&mut self, bytes: &[u8], mut at: usize) -> Option<usize> {
        loop {
            if self.escaped {
                bytes.get(at)?;
                self.escaped = false;
                at += 1;
            }
            at += memchr2(b'"', b'\\', &bytes[at..])? + 1;
            if bytes[at - 1] == b'"' {
                return Some(at);
            }
            self.escaped = true;
        }
    }

    fn container_end(&mut self, bytes: &[u8]) -> Option<usize> {
        let (blocks, tail) = bytes.as_chunks::<BLOCK>();
        for (index, block) in blocks.iter().enumerate() {
            if let Some(end) = self.block(block, BLOCK) {
                return Some(index * BLOCK + end);
            }
        }
        if tail.is_empty() {
            return None;
        }
        let mut padded = [0; BLOCK];
        padded[..tail.len()].copy_from_slice(tail);
        self.block(&padded, tail.len()).map(|end| blocks.len() * BLOCK + end)
    }

    /// Works on masks with a bit for each byte, since a branch for each byte is several times slower.
    #[inline(always)]
    fn block(&mut self, block: &[u8; BLOCK], length: usize) -> Option<usize> {
        let mut quotes = mask(block, |byte| byte == b'"');
        if self.escaped || block.iter().fold(false, |found, &byte| found | (byte == b'\\')) {
            quotes &= !self.escaped_bytes(mask(block, |byte| byte == b'\\'), length);
        }
        // A byte is in a string if an odd number of quotes lead up to it.
        let mut strings = quotes ^ u64::from(self.in_string);
        for shift in [1, 2, 4, 8, 16, 32] {
            strings ^= strings << shift;
        }
        self.in_string = strings >> 63 == 1;

        // Square and curly brackets differ in one bit.
        let opens = mask(block, |byte| byte | 0x20 == b'{') & !strings;
        let closes = mask(block, |byte| byte | 0x20 == b'}') & !strings;
        let closed = closes.count_ones() as usize;
        if closed < self.depth {
            self.depth = self.depth - closed + opens.count_ones() as usize;
            return None;
        }
        let mut brackets = opens | closes;
        while brackets != 0 {
            let at = brackets.trailing_zeros() as usize;
            self.depth = self.depth + 2 * (opens >> at & 1) as usize - 1;
            if self.depth == 0 {
                return Some(at + 1);
            }
            brackets &= brackets - 1;
        }
        None
    }

    fn escaped_bytes(&mut self, mut backslashes: u64, length: usize) -> u64 {
        let mut escaped = u64::from(self.escaped);
        self.escaped = false;
        backslashes &= !escaped;
        while backslashes != 0 {
            let at = backslashes.trailing_zeros() as usize;
            escaped |= 2 << at;
            backslashes &= !(3 << at);
            self.escaped = at + 1 == length;
        }
        escaped
    }
}

#[inline(always)]
fn mask(block: &[u8; BLOCK], test: impl Fn(u8) -> bool) -> u64 {
    // The compiler vectorizes this loop.
    let mut hits = [0; BLOCK];
    for (hit, &byte) in hits.iter_mut().zip(block) {
        *hit = u8::from(test(byte));
    }
    let mut mask = 0;
    for (index, word) in hits.as_chunks::<8>().0.iter().enumerate() {
        // The product gathers the low bits of eight bytes in its top byte.
        mask |= u64::from_le_bytes(*word).wrapping_mul(0x0102_0408_1020_4080) >> 56 << (8 * index);
    }
    mask
}
