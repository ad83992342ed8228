//! The program, serving real requests on loopback from a real file.
//!
//! A test makes writes stick by taking the database's write lock, as a migration would.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rusqlite::Connection;
use tempfile::TempDir;
use testing::{assert_mentions, Program, LIMIT};

const SERVICE: &str = env!("CARGO_BIN_EXE_service");
/// Two threads and four places in the queue for each tenant, and a deadline that no test reaches.
const SMALL: &str = "--threads 4 --queue 8 --start-within-ms 3600000";

#[derive(Debug)]
struct Answer {
    status: u16,
    retry_after: Option<String>,
    body: String,
}

impl Answer {
    #[track_caller]
    fn ok(self) -> String {
        assert_eq!(self.status, 200, "{self:?}");
        self.body
    }

    #[track_caller]
    fn busy(self) -> String {
        assert_eq!((self.status, self.retry_after.as_deref()), (503, Some("1")), "{self:?}");
        self.body
    }
}

#[derive(Clone, Copy)]
struct Client(SocketAddr);

impl Client {
    fn request(self, method: &str, path: &str, body: &str) -> Result<Answer, ureq::Error> {
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        let agent = config.timeout_global(Some(LIMIT)).build().new_agent();
        let url = format!("http://{}{path}", self.0);
        let mut response = match method {
            "POST" => agent.post(url).send(body),
            _ => agent.get(url).call(),
        }?;
        let retry_after = response.headers().get("Retry-After");
        Ok(Answer {
            status: response.status().as_u16(),
            retry_after: retry_after.map(|value| value.to_str().unwrap().to_owned()),
            body: response.body_mut().read_to_string()?.trim_end().to_owned(),
        })
    }

    fn get(self, path: &str) -> Answer {
        self.request("GET", path, "").unwrap()
    }

    fn add(self, tenant: &str, text: &str) -> Answer {
        self.request("POST", &format!("/{tenant}/notes"), text).unwrap()
    }

    /// Adds `count` notes at once, whose texts are their numbers.
    fn flood(self, tenant: &'static str, count: usize) -> Vec<JoinHandle<Answer>> {
        (0..count).map(|n| thread::spawn(move || self.add(tenant, &n.to_string()))).collect()
    }

    /// Waits until the page mentions every one of `parts`, and gives it. Its last line ends as the
    /// others do, since metrics come in any order.
    #[track_caller]
    fn wait_for(self, path: &str, parts: &[&str]) -> String {
        let start = Instant::now();
        loop {
            let page = self.get(path).ok() + "\n";
            if parts.iter().all(|part| page.contains(part)) {
                return page;
            }
            assert!(start.elapsed() < LIMIT, "{parts:?} never came:\n{page}");
            thread::sleep(Duration::from_millis(5));
        }
    }
}

fn start(program: &str, file: &Path, args: &str) -> Program {
    Program::start(Command::new(program).arg("--file").arg(file).args(args.split(' ')))
}

/// The running program, a client of it, and a connection of the test's own to its database.
fn listen(program: &str, folder: &TempDir, args: &str) -> (Program, Client, Connection) {
    let file = folder.path().join("notes.db");
    let mut service = start(program, &file, &format!("--port 0 {args}"));
    let line = service.line_after("listening on http://");
    let address: SocketAddr = line.split_once('/').unwrap().0.parse().unwrap();
    assert!(address.ip().is_loopback());
    (service, Client(address), Connection::open(file).unwrap())
}

fn lock(db: &Connection) -> rusqlite::Transaction<'_> {
    rusqlite::Transaction::new_unchecked(db, rusqlite::TransactionBehavior::Immediate).unwrap()
}

/// Each note's text, by its id.
fn notes(db: &Connection) -> BTreeMap<String, String> {
    let mut select = db.prepare("SELECT CAST(id AS TEXT), text FROM notes").unwrap();
    let rows = select.query_map([], |row| Ok((row.get(0)?, row.get(1)?))).unwrap();
    rows.map(Result::unwrap).collect()
}

#[test]
fn both_programs_keep_each_tenants_notes_to_itself() {
    for program in [SERVICE, env!("CARGO_BIN_EXE_service-on-spawn-blocking")] {
        let folder = TempDir::new().unwrap();
        let args = if program == SERVICE { SMALL } else { "--threads 4" };
        let (_service, client, _) = listen(program, &folder, args);
        let id = client.add("acme", "buy milk").ok();
        client.add("acme", "buy tea").ok();
        client.add("zenith", "sell milk").ok();

        assert_eq!(client.get(&format!("/acme/notes/{id}")).ok(), "buy milk");
        assert_eq!(client.get(&format!("/zenith/notes/{id}")).status, 404);
        assert_eq!(client.get("/acme/search?text=buy").ok(), "2");
        assert_eq!(client.get("/acme/search?text=milk").ok(), "1");
        assert_eq!(client.get("/acme/search").status, 400);
        assert_eq!(client.get("/acme/notes/first").status, 400);
    }
}

#[test]
fn a_flooding_tenant_gets_503_while_another_is_served() {
    let folder = TempDir::new().unwrap();
    let (_service, client, db) = listen(SERVICE, &folder, SMALL);
    let quiet = format!("/quiet/notes/{}", client.add("quiet", "hello").ok());

    let lock = lock(&db);
    let flood = client.flood("noisy", 40);
    client.wait_for("/debug/pool", &["active 2,", "queued 4 of 8", "rejected 34"]);
    for _ in 0..20 {
        assert_mentions(&client.add("noisy", "more").busy(), &["full for this lane"]);
        assert_eq!(client.get(&quiet).ok(), "hello");
    }

    drop(lock);
    let answers = flood.into_iter().map(|request| request.join().unwrap());
    let refused = answers.filter(|answer| answer.status != 200).map(Answer::busy).count();
    assert_eq!((refused, notes(&db).len()), (34, 1 + 6));
}

#[test]
fn the_report_and_the_log_name_stuck_queries_while_no_thread_is_free() {
    let folder = TempDir::new().unwrap();
    let (mut service, client, db) = listen(SERVICE, &folder, SMALL);
    let lock = lock(&db);
    let stuck = ["acme", "zenith"].map(|tenant| client.flood(tenant, 2));
    let threads = ["db-0", "db-1", "db-2", "db-3"];
    client.wait_for("/debug/pool", &threads);
    let search = thread::spawn(move || client.get("/late/search?text=x"));

    let report = client.wait_for("/debug/pool", &["search notes"]);
    let (running, waiting) = report.split_once("waiting").expect(&report);
    assert_eq!(running.matches("add note").count(), 4, "{report}");
    assert_mentions(waiting, &["1  ", "search notes"]);
    client.wait_for("/metrics", &["eager_pool_active_threads{pool=\"db\"} 4\n"]);
    assert_mentions(&service.error_after("slow query: "), &["add note", "on db-"]);

    drop(lock);
    for request in stuck.into_iter().flatten().chain([search]) {
        request.join().unwrap().ok();
    }
    client.wait_for("/metrics", &["eager_pool_task_run_seconds_count{pool=\"db\"} 5\n"]);
}

#[test]
fn a_write_that_cannot_start_in_time_gets_503_and_never_happens() {
    let folder = TempDir::new().unwrap();
    let (_service, client, db) = listen(SERVICE, &folder, "--threads 1 --start-within-ms 2000");
    let lock = lock(&db);
    let stuck = client.flood("acme", 1).remove(0);
    client.wait_for("/debug/pool", &["db-0"]);
    assert_mentions(&client.add("acme", "late").busy(), &["expired"]);

    drop(lock);
    let id = stuck.join().unwrap().ok();
    // The lane keeps its order, so this would see the late write.
    assert_eq!(client.get("/acme/search?text=late").ok(), "0");
    assert_eq!(notes(&db), [(id, "0".to_owned())].into());
}

#[test]
fn a_client_that_hangs_up_calls_off_its_query_whether_it_waits_or_runs() {
    let folder = TempDir::new().unwrap();
    let (_service, client, db) = listen(SERVICE, &folder, "--threads 1 --start-within-ms 3600000");
    // A table with no end, so that only an interrupt can finish a search.
    db.execute_batch(
        "DROP TABLE notes;
        CREATE VIEW notes AS WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n)
        SELECT id, 'acme' AS tenant, 'x' AS text FROM n",
    )
    .unwrap();
    let [running, waiting] = ["db-0", "queued 1 of"].map(|sign| {
        let mut stream = TcpStream::connect(client.0).unwrap();
        stream.write_all(b"GET /acme/search?text=x HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
        client.wait_for("/debug/pool", &[sign]);
        stream
    });

    drop(waiting);
    client.wait_for("/debug/pool", &["active 1,", "queued 0 of", "cancelled 1"]);
    drop(running);
    client.wait_for("/debug/pool", &["active 0,", "completed 1"]);
}

#[test]
#[cfg(unix)]
fn sigterm_finishes_the_writes_that_run_and_wait() {
    let folder = TempDir::new().unwrap();
    let (mut service, client, db) = listen(SERVICE, &folder, SMALL);
    let lock = lock(&db);
    let writes = client.flood("acme", 6);
    client.wait_for("/debug/pool", &["active 2,", "queued 4 of 8"]);
    service.terminate();
    service.line_after("draining");

    drop(lock);
    let ids = writes.into_iter().map(|request| request.join().unwrap().ok());
    let acknowledged: BTreeMap<_, _> = ids.zip((0..).map(|n| n.to_string())).collect();
    let exit = service.wait();
    assert_eq!(exit.code, Some(0), "{}", exit.stderr);
    assert_mentions(&String::from_utf8_lossy(&exit.stdout), &["submitted 6, completed 6"]);
    assert_eq!((acknowledged.len(), &acknowledged), (6, &notes(&db)));
}

#[test]
#[cfg(unix)]
fn after_sigterm_under_load_the_database_has_every_acknowledged_write() {
    let folder = TempDir::new().unwrap();
    let (service, client, db) = listen(SERVICE, &folder, SMALL);
    let (acknowledge, acknowledged) = std::sync::mpsc::channel();
    // Each writes until the service has gone. They are more than their two lanes hold.
    for writer in 0..16 {
        let (acknowledge, path) = (acknowledge.clone(), format!("/tenant{}/notes", writer % 2));
        thread::spawn(move || {
            for text in (0..).map(|n| format!("{writer}.{n}")) {
                let Ok(answer) = client.request("POST", &path, &text) else { break };
                if answer.status != 503 {
                    acknowledge.send((answer, text)).unwrap();
                }
            }
        });
    }
    drop(acknowledge);
    let mut answers = std::iter::from_fn(|| acknowledged.recv_timeout(LIMIT).ok());
    let before: Vec<_> = answers.by_ref().take(100).collect();
    assert_eq!(before.len(), 100);
    service.terminate();
    let exit = service.wait();
    assert_eq!(exit.code, Some(0), "{}", exit.stderr);

    // Equal, so no write that got a 503 happened either.
    let all = before.into_iter().chain(answers).map(|(answer, text)| (answer.ok(), text));
    assert_eq!(all.collect::<BTreeMap<_, _>>(), notes(&db));
}

#[test]
fn a_port_in_use_and_a_file_that_cannot_be_made_are_explained() {
    let folder = TempDir::new().unwrap();
    let taken = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = format!("--port {}", taken.local_addr().unwrap().port());
    for (file, flag) in [("notes.db", "--port"), ("missing/notes.db", "--file")] {
        let exit = start(SERVICE, &folder.path().join(file), &port).wait();
        assert_eq!(exit.code, Some(1));
        assert_mentions(&exit.stderr, &[&format!("choose another with {flag}")]);
    }
}
