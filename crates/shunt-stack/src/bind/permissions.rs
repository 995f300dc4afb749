//! bindfs's permission specifications, such as `og-x:og+rD:u=rwX`.

use std::str::FromStr;

use shunt_vfs::FileKind;

/// Changes to the nine permission bits, in the notation of `chmod` with bindfs's additions: `D` is
/// `x` for directories, and `d` or `f` on the left limits a change to directories or to files.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Permissions(Vec<Change>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Change {
    for_files: bool,
    for_directories: bool,
    /// The bits of the classes that it is about.
    who: u16,
    operator: char,
    operand: Operand,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Operand {
    Octal(u16),
    Letters(String),
}

impl FromStr for Permissions {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let changes = text.split_terminator([':', ',']).map(parse_change);
        changes.collect::<Option<_>>().map(Self).filter(|all| !all.is_empty()).ok_or(())
    }
}

fn parse_change(text: &str) -> Option<Change> {
    let (left, rest) = text.split_at(text.find(|letter| !"ugoafd".contains(letter))?);
    let (operator, right) = match rest.chars().next()? {
        operator @ ('+' | '-' | '=') => (operator, &rest[1..]),
        '0'..='7' => ('=', rest),
        _ => return None,
    };
    let operand = match u16::from_str_radix(right, 8) {
        Ok(bits) if bits <= 0o7777 && !right.starts_with('+') => Operand::Octal(bits),
        _ if right.chars().all(|letter| "rwxXDstugo".contains(letter)) => Operand::Letters(right.into()),
        _ => return None,
    };
    let classes = [('u', 0o700), ('g', 0o070), ('o', 0o007), ('a', 0o777)];
    let who = classes.iter().filter(|(letter, _)| left.contains(*letter)).fold(0, |who, (_, bits)| who | bits);
    Some(Change {
        for_files: left.contains('f') || !left.contains('d'),
        for_directories: left.contains('d') || !left.contains('f'),
        who: if who == 0 { 0o777 } else { who },
        operator,
        operand,
    })
}

impl Permissions {
    /// Whether it changes nothing.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `original` after the changes. Set-id and sticky bits stay as they are.
    pub fn apply(&self, kind: FileKind, original: u16) -> u16 {
        let is_directory = kind == FileKind::Directory;
        let letter_bits = |letter| match letter {
            'r' => 4,
            'w' => 2,
            'x' => 1,
            'X' => u16::from(is_directory || original & 0o111 != 0),
            'D' => u16::from(is_directory),
            'u' => original >> 6 & 7,
            'g' => original >> 3 & 7,
            'o' => original & 7,
            _ => 0,
        };
        let applies = |change: &&Change| {
            if is_directory { change.for_directories } else { change.for_files }
        };
        self.0.iter().filter(applies).fold(original, |perm, change| {
            let bits = change.who
                & match &change.operand {
                    Operand::Octal(bits) => *bits,
                    Operand::Letters(letters) => {
                        0o111 * letters.chars().map(letter_bits).fold(0, |all, bits| all | bits)
                    }
                };
            match change.operator {
                '+' => perm | bits,
                '-' => perm & !bits,
                _ => perm & !change.who | bits,
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn malformed_specifications_are_refused() {
        for text in ["", "u", "u+q", "z+r", "0999", "a+r::", "u+r-w", "é", "77777"] {
            assert_eq!(text.parse::<Permissions>(), Err(()), "{text}");
        }
    }

    #[test]
    fn special_bits_are_kept() {
        let permissions: Permissions = "0644:a+X".parse().unwrap();
        assert_eq!(permissions.apply(FileKind::Directory, 0o3700), 0o3755);
    }
}
