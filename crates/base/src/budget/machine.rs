//! How much memory this process may have.

use std::fs;
use std::path::{Path, PathBuf};

/// The machine's memory, or the lowest limit of this process's control groups if that is less.
pub fn machine_memory() -> Option<u64> {
    memory_under(Path::new("/"))
}

/// A budget for a role that nobody has sized: `usual` or one of `parts` equal parts of the
/// [memory](machine_memory), whichever is more, but at most half of that memory.
pub fn default_limit(parts: u64, usual: u64) -> u64 {
    machine_memory().map_or(usual, |memory| part_of(memory, parts, usual))
}

fn part_of(memory: u64, parts: u64, usual: u64) -> u64 {
    let bytes = (memory / parts).max(usual).min(memory / 2);
    bytes >> 20 << 20
}

/// How large the page cache of what this process reads can grow now. It reads several files.
pub fn page_cache_room() -> Option<u64> {
    room_under(Path::new("/"))
}

fn memory_under(root: &Path) -> Option<u64> {
    let limits = limited_groups(root).into_iter().map(|(_, limit)| limit);
    limits.chain(machine_figure(root, "MemTotal:")).min()
}

fn room_under(root: &Path) -> Option<u64> {
    let rooms = limited_groups(root).into_iter().map(|(group, limit)| {
        let anonymous = |name| figure(&group.join("memory.stat"), name);
        let taken = anonymous("anon").or_else(|| anonymous("total_rss"));
        limit.saturating_sub(taken.unwrap_or(0))
    });
    rooms.chain(machine_figure(root, "MemAvailable:")).min()
}

fn machine_figure(root: &Path, name: &str) -> Option<u64> {
    figure(&root.join("proc/meminfo"), name).map(|kib| kib << 10)
}

/// The number after `name`, in a file with one name to a line.
fn figure(path: &Path, name: &str) -> Option<u64> {
    fs::read_to_string(path).ok()?.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        words.next().filter(|&first| first == name)?;
        words.next()?.parse().ok()
    })
}

/// The directories of this process's control groups that limit its memory, with their limits.
fn limited_groups(root: &Path) -> Vec<(PathBuf, u64)> {
    let read = |path: PathBuf| fs::read_to_string(path).unwrap_or_default();
    let mut groups = Vec::new();
    for line in read(root.join("proc/self/cgroup")).lines() {
        let fields = Vec::from_iter(line.splitn(3, ':'));
        let (mount, file, group) = match fields[..] {
            ["0", "", group] => ("sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        // In a container the mount itself is the group, and the path names nothing in it.
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let directory = root.join(mount).join(group);
            let limit = read(directory.join(file)).trim().parse::<u64>();
            groups.extend(limit.map(|limit| (directory, limit)));
        }
    }
    groups
}

#[cfg(test)]
mod tests {
    use super::*;

    fn memory_with(files: &[(&str, &str)]) -> Option<u64> {
        memory_under(root_with(files).path())
    }

    fn root_with(files: &[(&str, &str)]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        let machine = (
            "proc/meminfo",
            "MemTotal:       4096 kB\nMemAvailable: 9 kB\n",
        );
        for (name, text) in files.iter().chain([&machine]) {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        root
    }

    #[test]
    fn the_page_cache_has_what_programs_leave_of_the_machine_and_of_each_group() {
        let room_with = |files: &[_]| room_under(root_with(files).path());
        assert_eq!(room_with(&[]), Some(9 << 10));
        let version_2 = [
            ("proc/self/cgroup", "0::/a\n"),
            ("sys/fs/cgroup/a/memory.max", "1000\n"),
            ("sys/fs/cgroup/a/memory.stat", "anon_thp 1\nanon 300\n"),
        ];
        assert_eq!(room_with(&version_2), Some(700));
        let version_1 = [
            ("proc/self/cgroup", "4:memory:/\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "2000\n"),
            ("sys/fs/cgroup/memory/memory.stat", "rss 1\ntotal_rss 500\n"),
        ];
        assert_eq!(room_with(&version_1), Some(1500));
    }

    #[test]
    fn the_lowest_of_the_machine_and_the_control_groups_counts() {
        assert_eq!(memory_with(&[]), Some(4 << 20));
        let version_2 = [
            ("proc/self/cgroup", "0::/a/b\n"),
            ("sys/fs/cgroup/a/b/memory.max", "max\n"),
            ("sys/fs/cgroup/a/memory.max", "1000\n"),
        ];
        assert_eq!(memory_with(&version_2), Some(1000));
        let version_1 = [
            ("proc/self/cgroup", "5:cpu:/x\n4:memory:/docker/1\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "2000\n"),
        ];
        assert_eq!(memory_with(&version_1), Some(2000));
    }

    #[test]
    fn the_default_grows_with_a_large_machine_and_fits_a_small_one() {
        assert_eq!(part_of(64 << 30, 4, 1 << 30), 16 << 30);
        assert_eq!(part_of(3 << 30, 4, 1 << 30), 1 << 30);
        assert_eq!(part_of(512 << 20, 4, 1 << 30), 256 << 20);
    }
}
