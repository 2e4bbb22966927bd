//! Carries secrets over from a copy that was started apart, and so has another storage key.

use croupier_auth::sealed;

use crate::keys::Key;
use crate::record::Record;
use crate::scan::DirectoryScan;
use crate::table::Table;

/// Seals under `key` what the scanned copy has sealed under its own.
///
/// A secret is sealed with its record's key as the context, and no other value passes for one.
pub fn reseal(table: &mut Table, scan: &DirectoryScan, key: &Key) {
    let Some(own) = scan.own_storage_key().filter(|&own| own != key) else {
        return;
    };
    let resealed = |record: &Record| {
        let secret = sealed::unseal(own.bytes(), record.key(), record.value()?).ok()?;
        let value = sealed::seal(key.bytes(), record.key(), secret.expose()).ok()?;
        let mut resealed = Record::new(record.key(), Some(&value))?;
        resealed.set_sequence(record.sequence());
        Some(resealed)
    };
    for record in Vec::from_iter(table.records().filter_map(resealed)) {
        table.apply(record);
    }
}
