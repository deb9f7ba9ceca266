//! Sets of CPUs, in the kernel's two spellings: lists (`0-3,8`) and masks (`1,0000010f`).

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CpuSet(BTreeSet<u32>);

impl CpuSet {
    /// The kernel's own ceiling on `NR_CPUS`.
    pub const LIMIT: u32 = 8192;

    pub fn from_mask(text: &str) -> Result<Self, String> {
        let mut cpus = BTreeSet::new();
        for (index, group) in text.trim().rsplit(',').enumerate() {
            let bits = u32::from_str_radix(group, 16)
                .ok()
                .filter(|_| index < (Self::LIMIT / 32) as usize)
                .ok_or_else(|| format!("{text:?} is not a CPU mask such as \"1,000000fe\""))?;
            cpus.extend(
                (0..32).filter(|bit| bits >> bit & 1 == 1).map(|bit| index as u32 * 32 + bit),
            );
        }
        Ok(Self(cpus))
    }

    /// As few 32-bit groups as hold the set: the kernel refuses surplus ones, even of zeros.
    pub fn to_mask(&self) -> String {
        let mut groups = vec![0u32; self.0.last().map_or(0, |last| last / 32) as usize + 1];
        for cpu in self.iter() {
            groups[(cpu / 32) as usize] |= 1 << (cpu % 32);
        }
        groups.iter().rev().map(|bits| format!("{bits:08x}")).collect::<Vec<_>>().join(",")
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = u32> + Clone + '_ {
        self.0.iter().copied()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, cpu: u32) -> bool {
        self.0.contains(&cpu)
    }

    #[must_use]
    pub fn without(&self, other: &Self) -> Self {
        Self(&self.0 - &other.0)
    }

    #[must_use]
    pub fn within(&self, other: &Self) -> Self {
        Self(&self.0 & &other.0)
    }
}

impl FromIterator<u32> for CpuSet {
    fn from_iter<I: IntoIterator<Item = u32>>(cpus: I) -> Self {
        Self(cpus.into_iter().collect())
    }
}

impl FromStr for CpuSet {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number =
            |digits: &str| digits.trim().parse::<u32>().ok().filter(|&cpu| cpu < Self::LIMIT);
        let mut ranges = Vec::new();
        for part in text.split(',').filter(|part| !part.trim().is_empty()) {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            match (number(first), number(last)) {
                (Some(first), Some(last)) if first <= last => ranges.push((first, last)),
                _ => return Err(format!("{text:?} is not a CPU list such as \"0-3,8\"")),
            }
        }
        // In order and each once, from which the set is built in one go.
        ranges.sort_unstable();
        let mut next = 0;
        let fresh = |(first, last): (u32, u32)| {
            let from = first.max(next);
            next = next.max(last + 1);
            from..=last
        };
        Ok(ranges.into_iter().flat_map(fresh).collect())
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut cpus = self.iter().peekable();
        let mut comma = "";
        while let Some(first) = cpus.next() {
            let mut last = first;
            while let Some(next) = cpus.next_if_eq(&(last + 1)) {
                last = next;
            }
            write!(out, "{comma}{first}")?;
            if last > first {
                write!(out, "-{last}")?;
            }
            comma = ",";
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_wide_mask_is_written_in_groups() {
        assert_eq!(CpuSet::from_iter([1, 64]).to_mask(), "00000001,00000000,00000002");
    }

    #[test]
    fn bad_lists_are_refused() {
        for text in ["3-1", "a", "0-99999999", "1-2-3", "-1"] {
            assert!(text.parse::<CpuSet>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn lists_and_masks_round_trip(cpus in prop::collection::btree_set(0u32..1024, 0..200)) {
            let set = CpuSet(cpus);
            prop_assert_eq!(&set.to_string().parse::<CpuSet>().unwrap(), &set);
            prop_assert_eq!(&CpuSet::from_mask(&set.to_mask()).unwrap(), &set);
        }
    }
}
