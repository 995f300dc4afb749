//! Shell patterns on bytes. The crates that offer them need std, or text.

/// `*` and `?` stop at a slash and `**` does not; `[a-z]`, `[!a-z]` and `\` are the shell's.
pub fn matches(pattern: &[u8], text: &[u8]) -> bool {
    // Which prefixes of `text` the pattern matches so far. Backtracking could take for ever.
    let mut reached = alloc::vec![false; text.len() + 1];
    reached[0] = true;
    let mut pattern = pattern;
    while !pattern.is_empty() {
        let mut repeat = |may_take: &dyn Fn(u8) -> bool| {
            (0..text.len()).for_each(|at| reached[at + 1] |= reached[at] && may_take(text[at]));
        };
        pattern = match pattern {
            [b'*', b'*', b'/', rest @ ..] => {
                let first = reached.iter().position(|&is| is).unwrap_or(text.len());
                (first..text.len()).for_each(|at| reached[at + 1] |= text[at] == b'/');
                rest
            }
            [b'*', b'*', rest @ ..] => {
                repeat(&|_| true);
                rest
            }
            [b'*', rest @ ..] => {
                repeat(&|byte| byte != b'/');
                rest
            }
            _ => {
                let mut next = alloc::vec![false; text.len() + 1];
                for at in (0..text.len()).filter(|&at| reached[at]) {
                    let is_continuation = |byte: &&u8| **byte & 0xc0 == 0x80;
                    let tail =
                        if pattern[0] == b'?' { text[at + 1..].iter().take_while(is_continuation).count() } else { 0 };
                    next[at + 1 + tail] |= single(pattern, text[at]).0;
                }
                reached = next;
                single(pattern, 0).1
            }
        };
    }
    reached[text.len()]
}

/// Whether the pattern's first element takes `byte`, and the rest of the pattern.
fn single(pattern: &[u8], byte: u8) -> (bool, &[u8]) {
    match pattern {
        [b'?', rest @ ..] => (byte != b'/', rest),
        [b'[', rest @ ..] => class(rest, byte).unwrap_or((byte == b'[', rest)),
        [b'\\', own, rest @ ..] | [own, rest @ ..] => (byte == *own, rest),
        [] => (false, pattern),
    }
}

fn class(pattern: &[u8], byte: u8) -> Option<(bool, &[u8])> {
    let is_negated = matches!(pattern.first(), Some(b'!' | b'^'));
    let pattern = &pattern[usize::from(is_negated)..];
    let end = 1 + pattern.get(1..)?.iter().position(|&each| each == b']')?;
    let (mut members, mut is_member) = (&pattern[..end], false);
    while let [low, b'-', high, rest @ ..] | [low @ high, rest @ ..] = members {
        is_member |= (*low..=*high).contains(&byte);
        members = rest;
    }
    Some((is_member != is_negated && byte != b'/', &pattern[end + 1..]))
}

#[cfg(test)]
mod tests {
    #[test]
    fn patterns_match_as_in_the_shell() {
        for (pattern, text, expected) in [
            ("*.h5", "a.h5", true),
            ("*.h5", "d/a.h5", false),
            ("**/*.h5", "a.h5", true),
            ("**/*.h5", "d/e/a.h5", true),
            ("d/**/a", "d/xa", false),
            ("d/**", "d/e/f", true),
            ("ckpt-??", "ckpt-é1", true),
            ("ckpt-??", "ckpt-1", false),
            ("[a-c]x[!0-9]", "bxy", true),
            ("[a-c]x[!0-9]", "bx7", false),
            ("[]]", "]", true),
            ("a[", "a[", true),
            (r"\*", "*", true),
            (r"\*", "a", false),
            ("*a*a*a*a*a*a*a*a*a*a*a*a*b", "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa", false),
        ] {
            assert_eq!(super::matches(pattern.as_bytes(), text.as_bytes()), expected, "{pattern} on {text}");
        }
    }
}
