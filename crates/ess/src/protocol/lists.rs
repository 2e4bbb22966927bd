//! Lists of lists kept in two allocations, so that they take no more memory than they did on the
//! wire. A `Vec<String>` of empty names would take six times as much.

use std::fmt;
use std::ops::Range;

use super::DecodeError;
use super::wire::{Wire, read_count, write_array, write_count};

/// A list of strings, 4 GiB in all at most.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Names {
    text: String,
    ends: Ends,
}

impl Names {
    /// The number of names.
    pub fn len(&self) -> usize {
        self.ends.0.len()
    }

    /// Whether there are no names.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The name at `index`.
    pub fn get(&self, index: usize) -> Option<&str> {
        (index < self.len()).then(|| &self.text[self.ends.range(index)])
    }

    /// The names in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        (0..self.len()).map(|index| &self.text[self.ends.range(index)])
    }

    /// Appends a name.
    pub fn push(&mut self, name: &str) {
        self.text.push_str(name);
        self.ends.push(self.text.len());
    }
}

impl<S: AsRef<str>> FromIterator<S> for Names {
    fn from_iter<I: IntoIterator<Item = S>>(names: I) -> Self {
        let mut all = Self::default();
        names.into_iter().for_each(|name| all.push(name.as_ref()));
        all
    }
}

impl fmt::Debug for Names {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

impl Wire<'_> for Names {
    fn read(input: &mut &[u8], field: &'static str) -> Result<Self, DecodeError> {
        let (lists, bytes) = measure(input, 1, field)?;
        let mut names = Self {
            text: String::with_capacity(bytes),
            ends: Ends(Vec::with_capacity(lists)),
        };
        for _ in 0..lists {
            names.push(Wire::read(input, field)?);
        }
        Ok(names)
    }

    fn write(&self, out: &mut Vec<u8>) {
        write_count(self.len(), out);
        self.iter().for_each(|name| name.write(out));
    }
}

/// A list of lists of ids, 2³² ids in all at most.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct IdLists {
    ids: Vec<i32>,
    ends: Ends,
}

impl IdLists {
    /// The number of lists.
    pub fn len(&self) -> usize {
        self.ends.0.len()
    }

    /// Whether there are no lists.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The list at `index`.
    pub fn get(&self, index: usize) -> Option<&[i32]> {
        (index < self.len()).then(|| &self.ids[self.ends.range(index)])
    }

    /// The lists in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[i32]> + Clone {
        (0..self.len()).map(|index| &self.ids[self.ends.range(index)])
    }

    /// The ids of all the lists, back to back.
    pub fn flat(&self) -> &[i32] {
        &self.ids
    }

    /// Which list the id at this place in [`flat`](Self::flat) belongs to.
    pub(crate) fn list_of(&self, place: usize) -> usize {
        // Spark asks for one partition of each map.
        match self.ends.0.get(place.wrapping_sub(1)..place + 1) {
            Some(&[start, end]) if start as usize <= place && place < end as usize => place,
            _ => self.ends.0.partition_point(|&end| end as usize <= place),
        }
    }

    /// Appends a list.
    pub fn push(&mut self, ids: &[i32]) {
        self.ids.extend_from_slice(ids);
        self.ends.push(self.ids.len());
    }
}

impl<L: AsRef<[i32]>> FromIterator<L> for IdLists {
    fn from_iter<I: IntoIterator<Item = L>>(lists: I) -> Self {
        let mut all = Self::default();
        lists.into_iter().for_each(|ids| all.push(ids.as_ref()));
        all
    }
}

impl fmt::Debug for IdLists {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

impl Wire<'_> for IdLists {
    fn read(input: &mut &[u8], field: &'static str) -> Result<Self, DecodeError> {
        let (lists, ids) = measure(input, size_of::<i32>(), field)?;
        let mut all = Self {
            ids: Vec::with_capacity(ids),
            ends: Ends(Vec::with_capacity(lists)),
        };
        for _ in 0..lists {
            for _ in 0..read_count(input, size_of::<i32>(), field)? {
                all.ids.push(i32::read(input, field)?);
            }
            all.ends.push(all.ids.len());
        }
        Ok(all)
    }

    fn write(&self, out: &mut Vec<u8>) {
        write_count(self.len(), out);
        self.iter().for_each(|ids| write_array(ids, out));
    }
}

/// Where each inner list ends in the shared buffer.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Ends(Vec<u32>);

impl Ends {
    fn push(&mut self, end: usize) {
        self.0
            .push(u32::try_from(end).expect("a list is shorter than the largest frame"));
    }

    fn range(&self, index: usize) -> Range<usize> {
        let start = index.checked_sub(1).map_or(0, |before| self.0[before]);
        start as usize..self.0[index] as usize
    }
}

/// Reads the number of inner lists, and looks ahead to count their elements.
fn measure(
    input: &mut &[u8],
    element_bytes: usize,
    field: &'static str,
) -> Result<(usize, usize), DecodeError> {
    let lists = read_count(input, size_of::<i32>(), field)?;
    let mut ahead = *input;
    let mut elements = 0;
    for _ in 0..lists {
        let count = read_count(&mut ahead, element_bytes, field)?;
        ahead = &ahead[count * element_bytes..];
        elements += count;
    }
    if u32::try_from(elements).is_err() {
        let expected = "short enough for a frame";
        return Err(DecodeError::Invalid { field, expected });
    }
    Ok((lists, elements))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decoded_lists_are_no_larger_than_their_wire_form() {
        let mut wire = Vec::new();
        Names::from_iter(["", "abc", "", "é", ""]).write(&mut wire);
        let names = Names::read(&mut &wire[..], "names").unwrap();
        let held = names.text.capacity() + 4 * names.ends.0.capacity();
        assert_eq!(held, wire.len() - 4);

        wire.clear();
        IdLists::from_iter([&[1, 2, 3][..], &[], &[4, 5]]).write(&mut wire);
        let lists = IdLists::read(&mut &wire[..], "lists").unwrap();
        let held = 4 * (lists.ids.capacity() + lists.ends.0.capacity());
        assert_eq!(held, wire.len() - 4);
    }
}
