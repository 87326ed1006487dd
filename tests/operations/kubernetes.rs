//! A Kubernetes API server with no nodes: it validates, defaults and admits objects, and runs none.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Certificate, Process, Scratch, free_port, output, wait_for};

pub struct Kubernetes {
    kubeconfig: String,
    _processes: [Process; 2],
    _certificate: Certificate,
    scratch: Scratch,
}

impl Kubernetes {
    pub fn start() -> Self {
        let (scratch, certificate, port) = (Scratch::new(), Certificate::new(), free_port());
        let [clients, peers] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
        let mut etcd = Command::new("etcd");
        etcd.args(["--data-dir", &scratch.path("etcd"), "--listen-peer-urls", &peers]);
        etcd.args(["--initial-advertise-peer-urls", &peers, "--initial-cluster", &format!("default={peers}")]);
        etcd.args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients]);

        let flags = [
            ("etcd-servers", clients.as_str()),
            ("bind-address", "127.0.0.1"),
            ("advertise-address", "127.0.0.1"),
            ("secure-port", &port.to_string()),
            ("endpoint-reconciler-type", "none"),
            ("tls-cert-file", &certificate.certificate),
            ("tls-private-key-file", &certificate.key),
            ("token-auth-file", &scratch.write("tokens.csv", "admin-token,admin,1,system:masters")),
            ("service-account-issuer", "tests"),
            ("service-account-key-file", &certificate.key),
            ("service-account-signing-key-file", &certificate.key),
        ];
        let mut server = Command::new("kube-apiserver");
        server.args(flags.map(|(flag, value)| format!("--{flag}={value}")));

        let cluster =
            json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority": certificate.authority});
        let kubeconfig = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "tests",
            "clusters": [{"name": "tests", "cluster": cluster}],
            "users": [{"name": "tests", "user": {"token": "admin-token"}}],
            "contexts": [{"name": "tests", "context": {"cluster": "tests", "user": "tests"}}],
        });
        let kubeconfig = scratch.write("kubeconfig", kubeconfig.to_string());
        let processes = [server, etcd].map(Process::spawn);
        let ready =
            || Command::new("kubectl").args(["--kubeconfig", &kubeconfig, "get", "--raw", "/readyz"]).output().unwrap();
        processes[0].wait_for("the API server was ready", || ready().status.success());
        Self { kubeconfig, _processes: processes, _certificate: certificate, scratch }
    }

    /// Runs `kubectl` or `helm` against this server.
    pub fn run(&self, program: &str, args: &[&str]) -> String {
        let mut command = Command::new(program);
        command.env("KUBECONFIG", &self.kubeconfig).env("KUBECACHEDIR", self.scratch.path("cache"));
        output(command.args(args))
    }

    pub fn get(&self, object: &str) -> Value {
        serde_json::from_str(&self.run("kubectl", &["get", object, "--output=json"])).unwrap()
    }

    pub fn create(&self, object: &Value) {
        self.run("kubectl", &["create", "--filename", &self.scratch.write("object.json", object.to_string())]);
    }

    /// Makes a kind of the Prometheus Operator known, without its schema.
    pub fn define_monitoring_kind(&self, kind: &str) {
        let plural = format!("{}s", kind.to_lowercase());
        let name = format!("{plural}.monitoring.coreos.com");
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        self.create(&json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": name},
            "spec": {
                "group": "monitoring.coreos.com", "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
            },
        }));
        let established = || self.get(&format!("crd/{name}"))["status"]["acceptedNames"]["kind"] == kind;
        wait_for("the kind to be accepted", established);
    }
}
