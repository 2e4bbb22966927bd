//! The ciphers on a connection, outermost first.

use std::borrow::Cow;

use croupier_auth::{AuthError, RecordLayer};

#[derive(Default)]
pub(crate) struct Layers(Vec<Layer>);

struct Layer {
    records: Box<dyn RecordLayer>,
    /// Input that does not yet make a whole record.
    unopened: Vec<u8>,
}

impl Layers {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// Adds the outermost. All input that came early has to pass it.
    pub(crate) fn push(&mut self, records: Box<dyn RecordLayer>, mut unopened: Vec<u8>) {
        (self.0.iter_mut().rev()).for_each(|layer| unopened.append(&mut layer.unopened));
        self.0.insert(0, Layer { records, unopened });
    }

    pub(crate) fn unopened_bytes(&self) -> usize {
        self.0.iter().map(|layer| layer.unopened.capacity()).sum()
    }

    pub(crate) fn is_inside_record(&self) -> bool {
        (self.0.iter()).any(|layer| !layer.unopened.is_empty() || layer.records.is_inside_record())
    }

    pub(crate) fn batch_bytes(&self) -> Option<usize> {
        self.0.iter().map(|layer| layer.records.batch_bytes()).min()
    }

    /// Checks that input which ends here ends between records.
    pub(crate) fn check_end(&self) -> Result<(), AuthError> {
        let is_cut = |layer: &Layer| !layer.unopened.is_empty() || layer.records.is_inside_record();
        if self.0.iter().any(is_cut) {
            return Err(AuthError::BadRecord("the stream ends inside a record"));
        }
        Ok(())
    }

    /// Where bytes from the socket go; `None` if they are plain.
    pub(crate) fn wire_input(&mut self) -> Option<&mut Vec<u8>> {
        self.0.first_mut().map(|layer| &mut layer.unopened)
    }

    /// Passes input inwards as far as it is whole.
    pub(crate) fn open(&mut self, plain: &mut Vec<u8>) -> Result<(), AuthError> {
        let mut rest = &mut self.0[..];
        while let [layer, inner @ ..] = rest {
            if !layer.unopened.is_empty() {
                let opened = inner
                    .first_mut()
                    .map_or(&mut *plain, |next| &mut next.unopened);
                let consumed = layer.records.open(&layer.unopened, opened)?;
                layer.unopened.drain(..consumed);
            }
            layer.unopened.shrink_to_fit();
            rest = inner;
        }
        Ok(())
    }

    /// Passes output outwards. Each layer works in place, or from one buffer straight into the next.
    pub(crate) fn seal(&mut self, mut bytes: Cow<'_, [u8]>) -> Result<Vec<u8>, AuthError> {
        for layer in self.0.iter_mut().rev() {
            if let Cow::Owned(own) = &mut bytes
                && layer.records.seal_in_place(own)?
            {
                continue;
            }
            let mut wire = Vec::new();
            layer.records.seal(&bytes, &mut wire)?;
            bytes = Cow::Owned(wire);
        }
        Ok(bytes.into_owned())
    }

    /// What the layers have to say by themselves, ready for the socket.
    pub(crate) fn own_output(&mut self) -> Result<Vec<u8>, AuthError> {
        self.0
            .iter_mut()
            .rev()
            .try_fold(Vec::new(), |inner, layer| {
                let mut wire = Vec::new();
                layer.records.take_output(&mut wire);
                if !inner.is_empty() {
                    layer.records.seal(&inner, &mut wire)?;
                }
                Ok(wire)
            })
    }
}
