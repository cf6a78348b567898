"""A real Kubernetes control plane, on a network with nothing but loopback.

It has no kubelet and no containers. A test runs a pod's command itself, and reports its end.
"""

import base64
import json
import os
import re
import subprocess
import time
from pathlib import Path

from hosts import Namespace
from jobs import BACKSTAY, PATIENCE, ROOT, wait_until

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "backstay" / "kubernetes"
PACKAGES = ["kubernetes-server=1.34", "kubernetes-client=1.34", "kubernetes-helm=4", "etcd"]
CHART = ROOT / "deploy/helm/backstay"
CONFIG = {
    "apiVersion": "v1",
    "kind": "Config",
    "clusters": [
        {
            "name": "test",
            "cluster": {"server": "https://127.0.0.1:6443", "insecure-skip-tls-verify": True},
        }
    ],
    "users": [{"name": "test", "user": {"token": "test"}}],
    "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
    "current-context": "test",
}
ON_LOOPBACK = "--bind-address=127.0.0.1"
SERVERS = [
    [
        "etcd",
        "--listen-client-urls=http://127.0.0.1:2379",
        "--listen-peer-urls=http://127.0.0.1:2380",
    ]
    + ["--advertise-client-urls=http://127.0.0.1:2379"],
    ["kube-apiserver", ON_LOOPBACK, "--advertise-address=127.0.0.1", "--cert-dir=certificates"]
    + ["--endpoint-reconciler-type=none", "--etcd-servers=http://127.0.0.1:2379"]
    + [
        "--token-auth-file=tokens",
        "--service-account-issuer=test",
        "--service-account-key-file=key",
    ]
    + [
        "--service-account-signing-key-file=key",
        "--disable-admission-plugins=TaintNodesByCondition",
    ],
]
CLIENT = ["--kubeconfig=config", "--secure-port=0", "--leader-elect=false"]
CONTROLLERS = "job,garbagecollector,persistentvolume-binder,serviceaccount"


def slowly(condition, what):
    return wait_until(lambda: condition() or time.sleep(0.5), what)


class ControlPlane:
    def __init__(self, folder):
        subprocess.run([ROOT / "scripts/install-conda", CACHE, *PACKAGES], check=True)
        self.folder = folder
        self.servers = []
        self.network = Namespace()
        self.network.run("ip link set lo up")
        self.environment = {"HOME": str(folder), "KUBECONFIG": str(folder / "config")}
        self.environment["PATH"] = f"{CACHE}/bin:{os.environ['PATH']}"

    def start(self):
        (self.folder / "config").write_text(json.dumps(CONFIG))
        (self.folder / "tokens").write_text("test,test,test,system:masters\n")
        self.run("openssl", "genrsa", "-out", "key")
        for server in SERVERS:
            self._serve(*server)
        slowly(lambda: self.attempt("kubectl", "get", "--raw=/readyz").stdout == "ok", "the API")
        self._serve("kube-controller-manager", *CLIENT, f"--controllers={CONTROLLERS}")
        self._serve("kube-scheduler", *CLIENT)

    def _serve(self, *command):
        with (self.folder / f"{command[0]}.log").open("w") as log:
            options = {"cwd": self.folder, "env": self.environment, "stdout": log, "stderr": log}
            self.servers.append(subprocess.Popen([*self.network.enter, *command], **options))

    def close(self):
        for server in self.servers:
            server.kill()
            server.wait()
        self.network.close()

    def attempt(self, *command, text=None):
        options = {"cwd": self.folder, "env": self.environment, "timeout": PATIENCE, "input": text}
        command = [*self.network.enter, *map(str, command)]
        return subprocess.run(command, capture_output=True, text=True, **options)

    def run(self, *command, text=None):
        result = self.attempt(*command, text=text)
        assert result.returncode == 0, result.stderr
        return result.stdout + result.stderr

    def create(self, kind, name, labels=None, **fields):
        metadata = {"name": name, "labels": labels}
        manifest = {"apiVersion": "v1", "kind": kind, "metadata": metadata, **fields}
        self.run("kubectl", "create", "--filename=-", text=json.dumps(manifest))

    def get(self, *what):
        return json.loads(self.run("kubectl", "get", *what, "--output=json"))

    def helm(self, verb, release, *flags, **values):
        values = json.dumps({"image": "backstay", **values})
        return self.attempt("helm", verb, release, CHART, "--values=-", *flags, text=values)

    def scheduled_pods(self, release, count):
        """Waits for so many that have a machine and haven't been started, by index."""

        def found():
            pods = self.get("pods", f"--selector=app.kubernetes.io/instance={release}")["items"]
            fresh = [
                p for p in pods if p["status"]["phase"] == "Pending" and "nodeName" in p["spec"]
            ]
            return len(fresh) >= count and [Pod(self, pod) for pod in fresh]

        return sorted(slowly(found, f"{count} pods"), key=lambda pod: pod.index)


class Pod:
    def __init__(self, plane, manifest):
        self.plane = plane
        self.name = manifest["metadata"]["name"]
        self.index = int(manifest["metadata"]["labels"]["batch.kubernetes.io/job-completion-index"])
        self.machine = manifest["spec"]["nodeName"]
        (self.container,) = manifest["spec"]["containers"]
        settings = {"PATH": f"{BACKSTAY.parent}:{os.environ['PATH']}", "OMP_NUM_THREADS": "1"}
        for variable in self.container["env"]:
            settings[variable["name"]] = self._value_of(variable, settings)
        self.enter = [*plane.network.enter, "env", *map("=".join, settings.items())]

    def _value_of(self, variable, earlier):
        if "value" in variable:
            return re.sub(r"\$\((\w+)\)", lambda match: earlier[match[1]], variable["value"])
        if key := variable["valueFrom"].get("secretKeyRef"):
            secret = self.plane.get("secret", key["name"])
            return base64.b64decode(secret["data"][key["key"]]).decode()
        path = variable["valueFrom"]["fieldRef"]["fieldPath"]
        return self.machine if path == "spec.nodeName" else str(self.index)

    def start(self, job):
        command = [*self.enter, *self.container["command"], *self.container["args"]]
        self.process = job.launch(command)
        self._report({"phase": "Running"})
        return self

    def passes(self, probe):
        command = [*self.enter, *self.container[f"{probe}Probe"]["exec"]["command"]]
        return subprocess.run(command, timeout=PATIENCE).returncode == 0

    def end(self):
        """Waits for its process, and returns the container's exit code."""
        status = self.process.wait(PATIENCE)
        code = status if status >= 0 else 128 - status
        state = {"name": "backstay", "state": {"terminated": {"exitCode": code}}}
        self._report({"phase": "Failed" if code else "Succeeded", "containerStatuses": [state]})
        return code

    def _report(self, status):
        patch = ["--subresource=status", "--patch", json.dumps({"status": status})]
        self.plane.run("kubectl", "patch", "pod", self.name, *patch)
