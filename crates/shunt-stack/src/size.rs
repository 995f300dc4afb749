//! Amounts of bytes, as options give them.

use std::str::FromStr;

/// Bytes, written as a number, which may have a fraction, with an optional `K`, `M`, `G` or `T`. Each is 1024 times the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub u64);

impl Size {
    /// What [`FromStr`] takes, for an error message.
    pub const EXPECTED: &str = "a size such as 500M or 4G";
}

impl FromStr for Size {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let digits = text.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
        let unit = text[digits.len()..].to_ascii_uppercase();
        let unit = unit.strip_suffix("IB").or(unit.strip_suffix('B')).unwrap_or(&unit);
        let power = ["", "K", "M", "G", "T"].iter().position(|known| *known == unit).ok_or(())?;
        let (whole, fraction) = digits.split_at(digits.find('.').unwrap_or(digits.len()));
        let (unit, fraction) = (1u64 << (10 * power), format!("0{fraction}").parse::<f64>().map_err(drop)?);
        let whole = whole.parse::<u64>().map_err(drop)?.checked_mul(unit);
        whole.and_then(|bytes| bytes.checked_add((fraction * unit as f64) as u64)).map(Self).ok_or(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_have_binary_units_and_do_not_overflow() {
        for (text, bytes) in
            [("3g", 3 << 30), ("17", 17), ("17B", 17), ("50GB", 50 << 30), ("2MiB", 2 << 20), ("1.5k", 1536)]
        {
            assert_eq!(text.parse(), Ok(Size(bytes)));
        }
        for bad in ["", "G", "1X", "-1", "1,5G", "1.5.G", "99999999999T"] {
            assert_eq!(bad.parse::<Size>(), Err(()), "{bad}");
        }
    }
}
