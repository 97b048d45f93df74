//! SeaweedFS with one bucket, behind a relay that can be cut and that counts ranged reads.

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use crate::common::free_port;
use crate::relay;
use crate::site::{Process, Site, await_port, fetched};

pub const URL: &str = "s3://archive/one";
const KEY_ID: &str = "test-key";
const SECRET: &str = "test-secret";

pub struct S3 {
    _process: Process,
    port: u16,
    is_cut: Arc<AtomicBool>,
}

/// One client's way to the bucket.
pub struct Door {
    port: u16,
    ranged_reads: Arc<AtomicUsize>,
}

impl S3 {
    pub fn start(site: &Site) -> Self {
        let identity = format!(
            r#"{{"identities": [{{"name": "test", "actions": ["Admin", "Read", "Write", "List"],
                "credentials": [{{"accessKey": "{KEY_ID}", "secretKey": "{SECRET}"}}]}}]}}"#
        );
        site.write("s3.json", &identity);
        std::fs::create_dir(site.path("s3")).unwrap();
        let weed = || {
            let mut command = Command::new(fetched("CLUSTER_SEAWEEDFS").join("bin/weed"));
            command.env_clear().env("HOME", site.path("s3")).arg("-logtostderr");
            command
        };
        let mut server = weed();
        server.args(["server", "-dir=s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]);
        server.args(["-filer", "-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"]);
        server.args(["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]);
        server.args(["-master.volumeSizeLimitMB=1000", "-volume.max=50", "-volume.minFreeSpace=100MiB"]);
        let [master, _, filer, s3] = ["master", "volume", "filer", "s3"].map(|part| {
            let (port, grpc) = (free_port(), free_port());
            server.args([format!("-{part}.port={port}"), format!("-{part}.port.grpc={grpc}")]);
            (port, grpc)
        });
        let mut process = site.spawn("s3", &mut server);
        await_port(&mut process, s3.0);

        let mut shell = weed();
        shell.arg("shell").stdin(Stdio::piped());
        for (name, (port, grpc)) in [("master", master), ("filer", filer)] {
            shell.arg(format!("-{name}=127.0.0.1:{port}.{grpc}"));
        }
        let mut shell = site.spawn("s3", &mut shell);
        shell.0.stdin.take().unwrap().write_all(b"s3.bucket.create -name archive\n").unwrap();
        assert!(shell.0.wait().unwrap().success());
        Self { _process: process, port: s3.0, is_cut: Arc::default() }
    }

    /// While it is cut, each connection breaks at its next bytes, in either direction.
    pub fn set_cut(&self, is_cut: bool) {
        self.is_cut.store(is_cut, SeqCst);
    }

    pub fn door(&self) -> Door {
        let ranged_reads = Arc::<AtomicUsize>::default();
        let (is_cut, reads) = (self.is_cut.clone(), ranged_reads.clone());
        let address = relay::start(([127, 0, 0, 1], self.port).into(), move |bytes| {
            // A request with no body is written in one piece.
            if bytes.starts_with(b"GET ") && String::from_utf8_lossy(bytes).contains("\r\nrange: ") {
                reads.fetch_add(1, SeqCst);
            }
            !is_cut.load(SeqCst)
        });
        Door { port: address.port(), ranged_reads }
    }
}

impl Door {
    /// For a settings file.
    pub fn settings(&self) -> String {
        let port = self.port;
        format!(
            "s3_endpoint = 'http://127.0.0.1:{port}'\ns3_access_key_id = '{KEY_ID}'\n\
             s3_secret_access_key = '{SECRET}'\n"
        )
    }

    pub fn ranged_reads(&self) -> usize {
        self.ranged_reads.load(SeqCst)
    }
}
