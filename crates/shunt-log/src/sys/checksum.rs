//! CRC-32C, at the speed of memory.
//!
//! The crates that do this choose their instructions through std, which the hooks cannot use.
#![allow(unsafe_code)]

const POLYNOMIAL: u32 = 0x82f6_3b78;

#[inline]
pub fn crc32c(bytes: &[u8]) -> u32 {
    !machine::update(!0, bytes)
}

/// Copies `from`, and returns the checksum of the copy, whatever other threads do to the original meanwhile.
#[inline(always)]
pub fn copy_with_crc32c(to: &mut [u8], from: &[u8]) -> u32 {
    #[cfg(target_arch = "x86_64")]
    if let Some(state) = machine::copy_short(!0, to, from) {
        return !state;
    }
    to.copy_from_slice(from);
    crc32c(to)
}

/// Multiplies a bit-reflected remainder by x to the power `exponent`.
const fn shift(mut remainder: u32, mut exponent: u32) -> u32 {
    while exponent > 0 {
        remainder = (remainder >> 1) ^ ((remainder & 1) * POLYNOMIAL);
        exponent -= 1;
    }
    remainder
}

fn update_by_table(state: u32, bytes: &[u8]) -> u32 {
    static TABLE: [u32; 256] = {
        let mut table = [0; 256];
        let mut byte = 0;
        while byte < 256 {
            table[byte] = shift(byte as u32, 8);
            byte += 1;
        }
        table
    };
    bytes.iter().fold(state, |state, &byte| (state >> 8) ^ TABLE[usize::from(state as u8 ^ byte)])
}

#[cfg(target_arch = "x86_64")]
mod machine {
    use core::arch::x86_64::*;

    cpufeatures::new!(narrow, "sse4.2", "pclmulqdq");
    cpufeatures::new!(wide, "avx512f", "vpclmulqdq");

    #[inline(always)]
    pub fn update(state: u32, bytes: &[u8]) -> u32 {
        // SAFETY: each function runs only where the processor has its features.
        unsafe {
            match bytes.len() {
                _ if !narrow::get() => super::update_by_table(state, bytes),
                256.. if wide::get() => fold_wide(state, bytes),
                256.. => fold_narrow(state, bytes),
                _ => by_instruction(state, bytes),
            }
        }
    }

    /// Each word is summed from the register that has carried it, which is sooner than from the copy.
    #[inline(always)]
    pub fn copy_short(state: u32, to: &mut [u8], from: &[u8]) -> Option<u32> {
        if !(8..256).contains(&from.len()) || to.len() != from.len() || !narrow::get() {
            return None;
        }
        let (mut state, whole) = (u64::from(state), from.len() / 8 * 8);
        // SAFETY: the processor has the instruction, and both slices have `whole` bytes, which is not 0.
        unsafe {
            core::arch::asm!(
                "2:",
                "mov {word}, [{from} + {at}]",
                "mov [{to} + {at}], {word}",
                "crc32 {state}, {word}",
                "add {at}, 8",
                "jnz 2b",
                from = in(reg) from.as_ptr().add(whole),
                to = in(reg) to.as_mut_ptr().add(whole),
                at = inout(reg) whole.wrapping_neg() => _,
                word = out(reg) _,
                state = inout(reg) state,
                options(nostack),
            );
            if whole == from.len() {
                return Some(state as u32);
            }
            to[whole..].copy_from_slice(&from[whole..]);
            Some(by_instruction(state as u32, &to[whole..]))
        }
    }

    /// The multipliers that carry 16 bytes forward over `bytes` bytes.
    const fn carry(bytes: u32) -> (i64, i64) {
        (super::shift(1 << 31, bytes * 8 - 33) as i64, super::shift(1 << 31, bytes * 8 + 31) as i64)
    }

    #[target_feature(enable = "sse4.2")]
    pub(super) fn by_instruction(state: u32, bytes: &[u8]) -> u32 {
        let (words, rest) = bytes.as_chunks::<8>();
        let state = words.iter().fold(state.into(), |state, word| _mm_crc32_u64(state, u64::from_le_bytes(*word)));
        let (halves, rest) = rest.as_chunks::<4>();
        let state = halves.iter().fold(state as u32, |state, half| _mm_crc32_u32(state, u32::from_le_bytes(*half)));
        rest.iter().fold(state, |state, &byte| _mm_crc32_u8(state, byte))
    }

    #[inline]
    #[target_feature(enable = "sse4.2,pclmulqdq")]
    fn fold(sum: __m128i, (high, low): (i64, i64), next: __m128i) -> __m128i {
        let by = _mm_set_epi64x(high, low);
        _mm_xor_si128(_mm_xor_si128(_mm_clmulepi64_si128::<0>(sum, by), next), _mm_clmulepi64_si128::<0x11>(sum, by))
    }

    #[inline]
    #[target_feature(enable = "sse4.2,pclmulqdq")]
    fn finish([a, b, c, d]: [__m128i; 4], rest: &[u8]) -> u32 {
        let sum = fold(fold(a, const { carry(16) }, b), const { carry(32) }, fold(c, const { carry(16) }, d));
        let state = _mm_crc32_u64(0, _mm_cvtsi128_si64(sum) as u64);
        by_instruction(_mm_crc32_u64(state, _mm_extract_epi64::<1>(sum) as u64) as u32, rest)
    }

    #[target_feature(enable = "sse4.2,pclmulqdq")]
    pub(super) fn fold_narrow(state: u32, bytes: &[u8]) -> u32 {
        // SAFETY: both types are 64 bytes, for which any value is valid.
        let load = |chunk: &[u8; 64]| unsafe { core::mem::transmute::<[u8; 64], [__m128i; 4]>(*chunk) };
        let (chunks, rest) = bytes.as_chunks::<64>();
        let mut sums = load(&chunks[0]);
        sums[0] = _mm_xor_si128(sums[0], _mm_cvtsi32_si128(state as i32));
        for chunk in &chunks[1..] {
            for (sum, next) in sums.iter_mut().zip(load(chunk)) {
                *sum = fold(*sum, const { carry(64) }, next);
            }
        }
        finish(sums, rest)
    }

    #[target_feature(enable = "sse4.2,pclmulqdq,avx512f,vpclmulqdq")]
    pub(super) fn fold_wide(state: u32, bytes: &[u8]) -> u32 {
        // SAFETY: both types are 64 bytes, for which any value is valid.
        let load = |chunk: &[u8; 64]| unsafe { core::mem::transmute::<[u8; 64], __m512i>(*chunk) };
        let fold = |sum, (high, low), next| {
            let by = _mm512_broadcast_i32x4(_mm_set_epi64x(high, low));
            let (left, right) = (_mm512_clmulepi64_epi128::<0>(sum, by), _mm512_clmulepi64_epi128::<0x11>(sum, by));
            _mm512_ternarylogic_epi64::<0x96>(left, right, next)
        };
        let (chunks, rest) = bytes.as_chunks::<64>();
        let (groups, odd) = chunks.as_chunks::<4>();
        let mut sums = [load(&chunks[0]), load(&chunks[1]), load(&chunks[2]), load(&chunks[3])];
        sums[0] = _mm512_xor_si512(sums[0], _mm512_zextsi128_si512(_mm_cvtsi32_si128(state as i32)));
        for group in &groups[1..] {
            for (sum, chunk) in sums.iter_mut().zip(group) {
                *sum = fold(*sum, const { carry(256) }, load(chunk));
            }
        }
        let [a, b, c, d] = sums;
        let mut sum = fold(fold(a, const { carry(64) }, b), const { carry(128) }, fold(c, const { carry(64) }, d));
        for chunk in odd {
            sum = fold(sum, const { carry(64) }, load(chunk));
        }
        // SAFETY: both types are 64 bytes, for which any value is valid.
        finish(unsafe { core::mem::transmute::<__m512i, [__m128i; 4]>(sum) }, rest)
    }
}

#[cfg(target_arch = "aarch64")]
mod machine {
    use core::arch::aarch64::{__crc32cb, __crc32cd};

    #[inline]
    pub fn update(state: u32, bytes: &[u8]) -> u32 {
        const HWCAP_CRC32: libc::c_ulong = 1 << 7;
        // SAFETY: getauxval only reads; the instructions run only where the processor has them.
        unsafe {
            if libc::getauxval(libc::AT_HWCAP) & HWCAP_CRC32 == 0 {
                return super::update_by_table(state, bytes);
            }
            by_instruction(state, bytes)
        }
    }

    #[target_feature(enable = "crc")]
    fn by_instruction(state: u32, bytes: &[u8]) -> u32 {
        let (words, rest) = bytes.as_chunks::<8>();
        let state = words.iter().fold(state, |state, word| __crc32cd(state, u64::from_le_bytes(*word)));
        rest.iter().fold(state, |state, &byte| __crc32cb(state, byte))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gives_the_standard_check_value() {
        assert_eq!(crc32c(b"123456789"), 0xe306_9283);
    }

    #[test]
    fn every_length_and_alignment_agrees_with_the_table() {
        let mut random = fastrand::Rng::with_seed(1);
        let bytes: alloc::vec::Vec<u8> = (0..5000).map(|_| random.u8(..)).collect();
        for len in (0..1100).chain([4096, 4900]) {
            let part = &bytes[len % 61..][..len];
            assert_eq!(crc32c(part), !update_by_table(!0, part), "{len} bytes");
            let mut copy = alloc::vec![0; len];
            assert_eq!((copy_with_crc32c(&mut copy, part), &copy[..]), (crc32c(part), part), "{len} bytes");
        }
    }
}
