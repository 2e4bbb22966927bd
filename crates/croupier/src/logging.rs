//! The log on standard error. One thread writes it, so a stalled reader blocks nobody else.

use std::io::{self, Write};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use croupier_base::metrics::{Counter, Metric};
use croupier_base::settings::Setting;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::{Layer, Registry, reload};

pub const LEVEL: Setting<LevelFilter> = Setting::new(
    "croupier.log.level",
    "text",
    "info",
    "`error`, `warn`, `info`, `debug` or `trace`. A reload applies it.",
    parse_level,
);

const MAX_QUEUED_LINES: usize = 2048;
const MAX_LINE_BYTES: usize = 2048;
const FLUSH_DEADLINE: Duration = Duration::from_secs(1);

/// Parses a level's name. The error says what was expected.
pub fn parse_level(text: &str) -> Result<LevelFilter, String> {
    let level = text.parse::<tracing::Level>().map(LevelFilter::from_level);
    level.map_err(|_| "error, warn, info, debug or trace".to_owned())
}

/// Escapes line breaks and terminal controls, with which a client's text could forge output.
pub fn one_line(text: &str) -> String {
    let mut line = String::with_capacity(text.len() + 1);
    for character in text.chars() {
        if character.is_control() {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    line
}

/// The handle on the process's log.
#[derive(Clone)]
pub struct Log {
    level: reload::Handle<LevelFilter, Registry>,
    queue: Queue,
}

impl Log {
    /// Sends all `tracing` events and panic messages to standard error from now on.
    pub fn install(level: LevelFilter) -> io::Result<Self> {
        let queue = Queue::start(io::stderr())?;
        let (filter, level) = reload::Layer::new(level);
        let format = tracing_subscriber::fmt::layer()
            .with_target(false)
            .with_writer(queue.clone())
            .with_filter(filter_fn(is_for_operators));
        tracing::subscriber::set_global_default(Registry::default().with(filter).with(format))
            .map_err(io::Error::other)?;
        std::panic::set_hook(Box::new(|panic| {
            let thread = std::thread::current();
            tracing::error!(
                "thread {} {panic}",
                thread.name().unwrap_or("without a name")
            );
        }));
        Ok(Self { level, queue })
    }

    pub fn level(&self) -> LevelFilter {
        self.level.clone_current().unwrap_or(LevelFilter::OFF)
    }

    /// Changes the level, and returns the previous one.
    pub fn set_level(&self, mut level: LevelFilter) -> LevelFilter {
        // This fails only once the subscriber is gone, and the global one never is.
        let _ = self
            .level
            .modify(|current| std::mem::swap(current, &mut level));
        level
    }

    /// Waits, but not for long, until what was logged has been written.
    pub fn flush(&self) {
        self.queue.flush(FLUSH_DEADLINE);
    }

    pub fn metric(&self) -> Metric {
        let help = "Log lines dropped because standard error was not read fast enough.";
        Metric::counter("droppedLogLines", help, &self.queue.dropped)
    }
}

/// openraft reports each step and each failed call. What matters of that, the master says itself.
fn is_for_operators(source: &tracing::Metadata<'_>) -> bool {
    !source.target().starts_with("openraft")
}

enum Entry {
    Line(Vec<u8>),
    Flush(mpsc::Sender<()>),
}

#[derive(Clone)]
struct Queue {
    entries: SyncSender<Entry>,
    dropped: Counter,
}

impl Queue {
    fn start(output: impl Write + Send + 'static) -> io::Result<Self> {
        let (entries, receiver) = mpsc::sync_channel(MAX_QUEUED_LINES);
        let queue = Self {
            entries,
            dropped: Counter::default(),
        };
        let dropped = queue.dropped.clone();
        let thread = std::thread::Builder::new().name("log".to_owned());
        thread.spawn(move || write_entries(&receiver, &dropped, output))?;
        Ok(queue)
    }

    fn flush(&self, deadline: Duration) {
        let (done, finished) = mpsc::channel();
        if self.entries.try_send(Entry::Flush(done)).is_ok() {
            let _ = finished.recv_timeout(deadline);
        }
    }
}

impl<'a> MakeWriter<'a> for Queue {
    type Writer = &'a Queue;

    fn make_writer(&'a self) -> Self::Writer {
        self
    }
}

/// The formatter writes each event in one call.
impl Write for &Queue {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = event[..event.len().min(MAX_LINE_BYTES)].to_vec();
        if self.entries.try_send(Entry::Line(line)).is_err() {
            self.dropped.add(1);
        }
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write_entries(entries: &Receiver<Entry>, dropped: &Counter, mut output: impl Write) {
    let mut reported = 0;
    for entry in entries {
        match entry {
            Entry::Flush(done) => drop(done),
            Entry::Line(bytes) => {
                let mut text = one_line(String::from_utf8_lossy(&bytes).trim_end()) + "\n";
                let missed = dropped.get() - reported;
                if missed > 0 {
                    text +=
                        &format!("{missed} log lines were dropped: the log is read too slowly\n");
                    reported += missed;
                }
                // There is nowhere to report that the log cannot be written.
                let _ = output.write_all(text.as_bytes());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn a_log_that_nobody_reads_drops_lines_and_says_so() {
        let (mut reader, writer) = io::pipe().unwrap();
        let queue = Queue::start(writer).unwrap();
        let sent = 3 * MAX_QUEUED_LINES;
        for _ in 0..sent {
            (&queue).write_all(&[b'x'; 2 * MAX_LINE_BYTES]).unwrap();
        }
        queue.flush(Duration::from_millis(1));
        let dropped = queue.dropped.get() as usize;
        drop(queue);

        let mut text = String::new();
        reader.read_to_string(&mut text).unwrap();
        assert!(dropped > 0 && text.contains("log lines were dropped"));
        let written = text.lines().filter(|line| line.len() == MAX_LINE_BYTES);
        assert_eq!(written.count(), sent - dropped);
    }

    #[test]
    fn a_client_s_text_cannot_start_a_line_or_drive_a_terminal() {
        assert_eq!(
            one_line("é\r\nINFO \u{1b}[2J\u{9b}"),
            r"é\r\nINFO \u{1b}[2J\u{9b}"
        );
    }
}
