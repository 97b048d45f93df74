//! The shell behind a pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use crate::Bench;
use crate::common::Served;

const PROMPT: &str = "lastn:ks> ";
const COLUMNS: usize = 60;

struct Terminal {
    shell: Child,
    keyboard: File,
    output: Receiver<Vec<u8>>,
    unread: Vec<u8>,
}

impl Terminal {
    fn open(bench: &Bench) -> Self {
        let mut terminal = Self::run(bench, &["shell", "-k", "ks"]);
        terminal.expect(PROMPT);
        terminal
    }

    fn run(bench: &Bench, arguments: &[&str]) -> Self {
        let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        pty::grantpt(&master).and_then(|()| pty::unlockpt(&master)).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let slave =
            rustix::fs::open(pty::ptsname(&master, Vec::new()).unwrap(), flags, Mode::empty()).unwrap();
        tcsetwinsize(&slave, Winsize { ws_row: 12, ws_col: COLUMNS as u16, ws_xpixel: 0, ws_ypixel: 0 })
            .unwrap();
        let mut command = bench.command(arguments);
        command.env("TERM", "xterm").env_remove("NO_COLOR");
        command.stdin(slave.try_clone().unwrap()).stdout(slave.try_clone().unwrap()).stderr(slave);

        let keyboard = File::from(master);
        let (mut screen, (sender, output)) = (keyboard.try_clone().unwrap(), mpsc::channel());
        thread::spawn(move || {
            let mut bytes = [0; 4096];
            while screen
                .read(&mut bytes)
                .is_ok_and(|count| count > 0 && sender.send(bytes[..count].to_vec()).is_ok())
            {}
        });
        Self { shell: command.spawn().unwrap(), keyboard, output, unread: Vec::new() }
    }

    fn press(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Waits for the text, and gives what came before it.
    #[track_caller]
    fn expect(&mut self, text: &str) -> String {
        loop {
            if let Some(at) = self.unread.windows(text.len()).position(|window| window == text.as_bytes()) {
                let seen: Vec<_> = self.unread.drain(..at + text.len()).take(at).collect();
                return String::from_utf8_lossy(&seen).into();
            }
            match self.output.recv_timeout(Duration::from_secs(30)) {
                Ok(bytes) => self.unread.extend(bytes),
                Err(_) => panic!("{text:?} never came after {:?}", String::from_utf8_lossy(&self.unread)),
            }
        }
    }

    /// Waits for the text, and then for the next prompt.
    #[track_caller]
    fn answer(&mut self, text: &str) -> String {
        let before = self.expect(text);
        self.expect(PROMPT);
        before
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.shell.kill();
        let _ = self.shell.wait();
    }
}

fn without_colour(text: &str) -> String {
    let mut pieces = text.split('\x1b');
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |plain, piece| {
        plain + piece.split_once(char::is_alphabetic).map_or("", |(_, rest)| rest)
    })
}

#[test]
fn a_person_types_completes_pages_and_leaves() {
    let bench = Bench::new();
    let rows: String =
        (1..=40).map(|n| format!("1,{n},{},\x1b[2Jx\n", "word ".repeat(30 * usize::from(n == 1)))).collect();
    let columns = "sensor,ts,note,nothing";
    bench
        .pipe(rows, &["import", "ks.readings", "-", "--columns", columns, "--create", "--key", "sensor,ts"])
        .ok();
    let mut terminal = Terminal::open(&bench);

    terminal.press("sel\t").expect("\x1b[36mselect\x1b[0m ");
    terminal.press("* fr\trea\t\r").expect("end with ;");
    terminal.press("where no\t").expect("note  nothing");
    terminal.press("\x7f\x7f\x7fsen\t = 1 limit 1;\r").expect(" sensor");
    let table = terminal.answer("(1 row, ");
    assert!(table.contains("\\u{1b}[2Jx") && !table.contains("\x1b[2J"), "{table:?}");
    assert_eq!(table.matches("word").count(), 30);
    assert!(without_colour(&table).lines().all(|line| line.chars().count() <= COLUMNS), "{table}");

    let page = terminal.press("SELECT ts FROM readings;\r").expect("-- more");
    assert!(page.contains(" 9\r\n") && !page.contains("10\r\n"), "{page:?}");
    terminal.press(" ").expect("20\r\n");
    terminal.expect("-- more");
    assert!(!terminal.press("q").expect(PROMPT).contains("40"));

    terminal.press("SELECT tss FROM readings;\r").answer("did you mean ts?");
    terminal.press("EXPAND ON\rEXPAND OFF\r").answer("are off");
    terminal.press("CREATE TABLE later (k int PRIMARY KEY);\r").answer("Done in");
    terminal.press("SELECT * FROM la\t;\r").answer("(0 rows, ");
    terminal.press("\x1b[A\r").answer("(0 rows, ");
    terminal.press("CREATE ROLE r WITH PASWORD = 'secret';\r").answer("error:");
    terminal.press("\x04");
    assert!(terminal.shell.wait().unwrap().success());
    let history = bench.read("history");
    assert!(history.contains("SELECT * FROM later;") && !history.contains("secret"), "{history}");
}

#[test]
fn ctrl_c_cancels_the_statement_and_not_the_shell() {
    let bench = Bench::new();
    bench.cql("CREATE TABLE t (k int PRIMARY KEY)");
    let mut terminal = Terminal::open(&bench);
    terminal.press("half a statement\x03").answer("\r\n");

    let server = Pid::from_raw(bench.server.pid() as i32).unwrap();
    kill_process(server, Signal::STOP).unwrap();
    // A server's threads run on for a moment, and could still answer.
    rustix::process::waitpid(Some(server), rustix::process::WaitOptions::UNTRACED).unwrap();
    terminal.press("SELECT * FROM t;\r").expect("\r\n");
    // A signal that found the shell still editing would discard the line.
    while let Ok(bytes) = terminal.output.recv_timeout(Duration::from_millis(300)) {
        terminal.unread.extend(bytes);
    }
    // The terminal controls no process here, so its signal is sent by hand, until one finds the shell waiting.
    while !String::from_utf8_lossy(&terminal.unread).contains("Cancelled") {
        assert!(terminal.unread.len() < 100_000, "the shell is back at its prompt, with nothing cancelled");
        kill_process(Pid::from_child(&terminal.shell), Signal::INT).unwrap();
        terminal.unread.extend(terminal.output.recv_timeout(Duration::from_millis(200)).unwrap_or_default());
        assert_eq!(terminal.shell.try_wait().unwrap(), None);
    }
    kill_process(server, Signal::CONT).unwrap();
    terminal.answer("Cancelled");
    terminal.press("SELECT * FROM t;\r").answer("(0 rows, ");

    bench.server.kill();
    terminal.press("SELECT * FROM t;\r").answer("cannot connect");
    terminal.press("exit\r");
    assert!(terminal.shell.wait().unwrap().success());
}

#[test]
fn a_cut_shows_what_it_will_remove_and_asks() {
    let bench = Bench::new();
    bench.cql("CREATE TABLE t (p int, ts timestamp, PRIMARY KEY (p, ts))");
    for year in 2020..2025 {
        bench.cql(&format!("INSERT INTO t (p, ts) VALUES (1, '{year}-06-01')"));
    }
    let left = || bench.cql("SELECT ts FROM t").lines().count() - 1;
    let mut shell = Terminal::open(&bench);
    for (answer, rows) in [("\n", 5), ("y\n", 3)] {
        shell
            .press("TRUNCATE t WHERE ts < '2022-01-01';\r")
            .expect("This deletes 2 rows for good. Go on? [y/N] ");
        shell.press(answer).answer(if rows == 5 { "nothing was deleted" } else { "Done in" });
        assert_eq!(left(), rows);
    }
    let cut = ["retention", "ks.t", "--older-than", "2023-01-01"];
    for (answer, rows) in [("no\n", 3), ("YES\n", 2)] {
        let mut command = Terminal::run(&bench, &cut);
        assert!(
            command.expect("This deletes 1 row for good").contains("TRUNCATE ks.t WHERE ts < '2023-01-01")
        );
        command.press(answer).expect(if rows == 3 { "nothing was deleted" } else { "Deleted." });
        assert_eq!(left(), rows);
    }
    Terminal::run(&bench, &["retention", "ks.t", "--older-than", "2024-01-01", "--yes"]).expect("Deleted.");
    assert_eq!(left(), 1);
}

#[test]
fn a_password_is_asked_for_and_not_shown() {
    let mut bench = Bench::new();
    let mut serve = bench.command(&["serve", "--listen", "127.0.0.1:0", "--data-dir", "guarded"]);
    bench.server = Served::spawn(serve.env("LASTN_ADMIN_PASSWORD", "sésame 1"));
    let mut terminal = Terminal::run(&bench, &["shell", "--user", "admin", "-e", "LIST ROLES"]);
    terminal.expect("Password for admin: ");
    // The prompt comes an instant before the echo is turned off, and no person types that fast.
    let is_echoing = || tcgetattr(&terminal.keyboard).unwrap().local_modes.contains(LocalModes::ECHO);
    let polls = (0..3000).take_while(|_| is_echoing()).inspect(|_| thread::sleep(Duration::from_millis(10)));
    assert!(polls.count() < 3000, "the echo stays on");
    let shown = terminal.press("sésame 1\r").expect("admin");
    assert!(!shown.contains("same"), "{shown}");
    assert!(terminal.shell.wait().unwrap().success());
}

#[test]
fn a_chart_fits_the_window_and_tells_series_apart_by_colour() {
    let bench = Bench::new();
    let row = |n: usize| format!("{},2026-01-01T00:{:02}Z,{n}\n", ["a", "b\x1b[2J"][n % 2], n / 2);
    let import = ["import", "ks.t", "-", "--columns", "host,ts,ms", "--create", "--key", "host,ts"];
    bench.pipe((0..60).map(row).collect::<String>(), &import).ok();
    let mut terminal = Terminal::open(&bench);
    terminal.press("FORMAT CH\t\r").answer("The format is chart.");
    terminal.press("SELECT * FROM t;\r").expect("\x1b[36mms: a\x1b[0m");
    let chart = terminal.answer("(60 rows, ");
    assert!(chart.contains("\x1b[33mms: b\\u{1b}[2J\x1b[0m") && !chart.contains("\x1b[2J"), "{chart:?}");
    let plain = without_colour(&chart);
    assert_eq!(plain.matches(" 0 ┤").count(), 1, "the series share one panel:\n{plain}");
    assert_eq!(plain.lines().map(|line| line.chars().count()).max(), Some(COLUMNS), "{plain}");
}

#[test]
fn the_words_of_summaries_are_completed() {
    let bench = Bench::new();
    let mut terminal = Terminal::open(&bench);
    for (typed, completed) in [
        ("SELECT time_b", "SELECT time_bucket("),
        ("SELECT 1, approx_p", "approx_percentile("),
        ("SELECT * FROM t WHERE has_", "has_word("),
        ("SELECT * FROM t WHERE note ILI", "ILIKE "),
        ("SELECT * FROM t GROUP BY b HAV", "HAVING "),
        ("SELECT * FROM t GROUP BY b FILL(pre", "FILL(previous "),
        ("CREATE ROLL", "CREATE ROLLUP "),
        ("drop roll", "drop rollup "),
        ("HELP GR", "HELP GROUP "),
    ] {
        let line = without_colour(&terminal.press(&format!("{typed}\t§")).expect("§"));
        assert!(line.contains(completed), "{line:?}");
        terminal.press("\x03").answer("\r\n");
    }
}
