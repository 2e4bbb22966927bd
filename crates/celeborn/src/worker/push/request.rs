use std::ops::Range;

use super::outcome::{Envelope, Outcome};
use crate::protocol::{Header, Mode};
use crate::worker::storage::BatchHeader;

/// What the header of a push says, and what its batches' own headers have added.
pub struct Push<'a> {
    pub envelope: Envelope,
    pub shuffle_key: &'a str,
    pub batches: Vec<Batch<'a>>,
    /// Known once its shuffle is.
    pub is_of_map_partition: bool,
}

pub struct Batch<'a> {
    pub unique_id: &'a str,
    /// Where in the body it lies.
    pub span: Range<usize>,
    /// Known once it is checked.
    pub map: Option<i32>,
}

impl<'a> Push<'a> {
    /// `None` if the frame is no push.
    pub fn of(header: &Header<'a>, body_len: usize) -> Option<Result<Self, (Envelope, Outcome)>> {
        let (id, mode, shuffle_key, batches) = match *header {
            Header::PushData {
                id,
                mode,
                shuffle_key,
                unique_id,
            } => (id, mode, shuffle_key, batches(&[unique_id], &[0], body_len)),
            Header::PushMergedData {
                id,
                mode,
                shuffle_key,
                ref unique_ids,
                ref offsets,
            } => (
                id,
                mode,
                shuffle_key,
                batches(unique_ids, offsets, body_len),
            ),
            _ => return None,
        };
        let is_merged = matches!(header, Header::PushMergedData { .. });
        let envelope = Envelope {
            id,
            mode,
            is_merged,
        };
        Some(match batches {
            Ok(batches) => Ok(Self {
                envelope,
                shuffle_key,
                batches,
                is_of_map_partition: false,
            }),
            Err(problem) => Err((envelope, Outcome::refused(mode, problem))),
        })
    }

    /// Checks the batch at `position`, which begins with `start`. One bad batch refuses all.
    pub fn check(&mut self, position: usize, start: &[u8]) -> Result<(), Outcome> {
        let batch = &mut self.batches[position];
        let header = BatchHeader::of(start, batch.span.len(), self.is_of_map_partition);
        let header = header.map_err(|problem| Outcome::refused(self.envelope.mode, problem))?;
        batch.map = Some(header.map);
        Ok(())
    }

    pub fn check_all(&mut self, body: &[u8]) -> Result<(), Outcome> {
        for position in 0..self.batches.len() {
            self.check(position, &body[self.batches[position].span.clone()])?;
        }
        Ok(())
    }

    /// The start of the frame that takes the batches at these positions to their replica.
    pub fn header_for_replica(&self, id: i64, positions: &[usize]) -> Vec<u8> {
        let batches = || positions.iter().map(|&position| &self.batches[position]);
        let (mode, shuffle_key) = (Mode::Replica, self.shuffle_key);
        let header = if self.envelope.is_merged {
            let mut end = 0;
            let start = |batch: &Batch<'_>| {
                end += batch.span.len();
                (end - batch.span.len()) as i32
            };
            let offsets = batches().map(start).collect();
            let unique_ids = batches().map(|batch| batch.unique_id).collect();
            Header::PushMergedData {
                id,
                mode,
                shuffle_key,
                unique_ids,
                offsets,
            }
        } else {
            let unique_id = self.batches[0].unique_id;
            Header::PushData {
                id,
                mode,
                shuffle_key,
                unique_id,
            }
        };
        let mut frame = Vec::new();
        header.encode(batches().map(|batch| batch.span.len()).sum(), &mut frame);
        frame
    }
}

fn batches<'a>(
    ids: &[&'a str],
    offsets: &[i32],
    body_len: usize,
) -> Result<Vec<Batch<'a>>, &'static str> {
    let starts = offsets.iter().map(|&offset| offset as usize);
    let ends = starts.clone().skip(1).chain([body_len]);
    let spans = starts.zip(ends).map(|(start, end)| start..end);
    let is_in_order = spans.clone().all(|span| span.start <= span.end);
    let batch = |(&unique_id, span)| Batch {
        unique_id,
        span,
        map: None,
    };
    match ids.len() == offsets.len() && offsets.first() == Some(&0) && is_in_order {
        true => Ok(ids.iter().zip(spans).map(batch).collect()),
        false => Err("the offsets do not divide the body into one batch for each id"),
    }
}
