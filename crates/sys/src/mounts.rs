//! Tells an empty directory from the mount point of a disk that is not mounted.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

/// The mount point at or above `path` that `fstab` lists, and that has nothing mounted on it.
///
/// `path` need not exist. No other mount point is touched, since it may hang. Blocks.
pub fn missing_mount(path: &Path, fstab: &Path) -> Option<PathBuf> {
    let (listed, mounted) = (
        mount_points(fstab)?,
        mount_points("/proc/self/mounts".as_ref())?,
    );
    let spelled = std::path::absolute(path).ok()?;
    let resolved = spelled.ancestors().find_map(|existing| {
        let rest = spelled.strip_prefix(existing).ok()?;
        Some(existing.canonicalize().ok()?.join(rest))
    })?;
    listed.into_iter().find(|point| {
        // The root is there, also in a `chroot`, where the kernel lists no mount for it.
        point.parent().is_some()
            && (spelled.starts_with(point) || resolved.starts_with(point))
            && !mounted.contains(&point.canonicalize().unwrap_or_else(|_| point.clone()))
    })
}

/// The kernel's table has the format of `fstab`.
fn mount_points(table: &Path) -> Option<Vec<PathBuf>> {
    let table = fs::read(table).ok()?;
    let points = table.split(|&byte| byte == b'\n').filter_map(|line| {
        let mut fields = line
            .split(u8::is_ascii_whitespace)
            .filter(|field| !field.is_empty());
        fields.next().filter(|source| !source.starts_with(b"#"))?;
        Some(unescape(fields.next()?))
    });
    Some(points.collect())
}

/// A space is written as `\040`.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut path = Vec::new();
    while let Some(&byte) = field.split_off_first() {
        let digits = field.get(..3).filter(|_| byte == b'\\');
        let escaped =
            digits.and_then(|digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok());
        if escaped.is_some() {
            field = &field[3..];
        }
        path.push(escaped.unwrap_or(byte));
    }
    OsString::from_vec(path).into()
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn only_a_listed_mount_point_with_nothing_on_it_is_missing() {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        let (fstab, disk, at) = (root.join("fstab"), root.join("my disk"), root.display());
        fs::create_dir(&disk).unwrap();
        std::os::unix::fs::symlink(&disk, root.join("link")).unwrap();
        let table = format!(
            "a / ext4\nb none swap\nproc /proc/ proc\n # {at}/old ext4\nodd\n\nc\t{at}/my\\040disk/  xfs"
        );
        fs::write(&fstab, table).unwrap();
        for below in ["my disk", "my disk/new/state", "link/state"] {
            assert_eq!(
                missing_mount(&root.join(below), &fstab).as_ref(),
                Some(&disk)
            );
        }
        for elsewhere in ["my disk 2", "old/state", "/proc/self"] {
            assert_eq!(missing_mount(&root.join(elsewhere), &fstab), None);
        }
        assert_eq!(missing_mount(&disk, &root.join("no table")), None);
    }
}
