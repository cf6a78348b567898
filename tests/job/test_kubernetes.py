"""The Helm chart, under the real API server, scheduler and Job controller."""

import pytest
from control_plane import CHART, ControlPlane, slowly
from hosts import why_not_possible
from jobs import ENDLESS, MODEL

pytestmark = pytest.mark.long

ROOM = {"cpu": "8", "memory": "64Gi", "pods": "100"}


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    if reason := why_not_possible():
        pytest.skip(reason)
    plane = ControlPlane(tmp_path_factory.mktemp("kubernetes"))
    try:
        plane.start()
        for name in (f"machine-{number}" for number in range(3)):
            plane.create("Node", name, {"kubernetes.io/hostname": name}, status={"capacity": ROOM})
        plane.run("kubectl", "label", "ns/default", "pod-security.kubernetes.io/enforce=restricted")
        yield plane
    finally:
        plane.close()


def install(plane, job, release, *flags, verb="install", **values):
    """Its volumes are mounted where a Job has its folders."""
    if verb == "install":
        volume = {"capacity": {"storage": "1Ti"}, "hostPath": {"path": str(job.folder)}}
        plane.create("PersistentVolume", release, spec={"accessModes": ["ReadWriteMany"], **volume})
    job.persistent = job.folder / "checkpoints" / "job"
    values |= {"persistent": {"mountPath": str(job.folder)}, "jobName": "job"}
    values |= {"local": {"mountPath": str(job.folder / "local")}, "args": ["train", *MODEL, *flags]}
    result = plane.helm(verb, release, **values)
    assert result.returncode == 0, result.stderr


def await_condition(plane, release, name):
    def conditions():
        return plane.get("job", release)["status"].get("conditions", [])

    slowly(lambda: name in [condition["type"] for condition in conditions()], name)


def test_only_a_failed_pod_is_replaced_and_a_stopped_job_resumes(plane, job, undisturbed):
    flags = ["--replica-interval=5", "--max-steps", ENDLESS]
    install(plane, job, "big", *flags, nodes=3)
    pods = plane.scheduled_pods("big", 3)
    assert len({pod.machine for pod in pods}) == 3
    assert pods[0].passes("liveness") and not pods[0].passes("readiness")
    for pod in pods:
        pod.start(job)
    job.wait_for("committed", tier="replica")
    assert pods[1].passes("readiness") and pods[1].passes("liveness")
    # The replacement must get the secret that the others have.
    install(plane, job, "big", *flags, nodes=3, verb="upgrade")

    pods[1].process.kill()
    assert pods[1].end() == 137
    (replacement,) = plane.scheduled_pods("big", 1)
    assert replacement.index == 1
    assert not replacement.passes("liveness") and pods[0].passes("liveness")
    pods[1] = replacement.start(job)
    assert {"memory", "replica"} <= set(job.wait_for("restored")["sources"])
    assert len(plane.get("pods", "--selector=job-name=big")["items"]) == 4

    # As at an eviction.
    pods[2].process.terminate()
    assert [pod.end() for pod in pods] == [75] * 3
    saved = job.wait_for("stopped")["step"]
    assert job.digest() == undisturbed(3, saved)
    pods = [pod.start(job) for pod in plane.scheduled_pods("big", 3)]
    assert job.wait_for("restored", 2)["step"] == saved
    assert not (job.persistent / "office" / "secret.pem").exists()

    plane.run("helm", "uninstall", "big")
    assert plane.get("pvc", "big")["status"]["phase"] == "Bound"
    assert "deletionTimestamp" not in plane.get("pvc", "big")["metadata"]


def test_a_job_completes_though_its_spare_never_started(plane, job, undisturbed):
    install(plane, job, "short", "--max-steps=60", spares=1)
    pods = [pod.start(job) for pod in plane.scheduled_pods("short", 3)[:2]]
    assert [pod.end() for pod in pods] == [0, 0]
    await_condition(plane, "short", "SuccessCriteriaMet")
    assert job.digest() == undisturbed(2)


def test_bad_flags_fail_the_job_at_once(plane, job):
    install(plane, job, "bad", "--keep=0", nodes=1)
    assert plane.scheduled_pods("bad", 1)[0].start(job).end() == 2
    await_condition(plane, "bad", "Failed")


def test_the_api_server_accepts_every_option(plane):
    values = {
        "args": ["run", "train.py", "--note", 'a: "b" #c', "--lr", 0.001],
        "gpus": 8,
        "metricsPort": 9400,
        "hostNetwork": True,
        "onePodPerMachine": False,
        "existingSecret": "ours",
        "persistent": {"existingClaim": "ours", "url": "s3://bucket/prefix"},
        "local": {"hostPath": "/nvme"},
        "resources": {"limits": {"memory": "1Ti"}},
        "env": [{"name": "NCCL_DEBUG", "value": "INFO"}],
        "extraVolumes": [{"name": "data", "emptyDir": {}}],
        "extraVolumeMounts": [{"name": "data", "mountPath": "/data"}],
        "imagePullSecrets": [{"name": "ours"}],
        "nodeSelector": {"pool": "gpu"},
        "tolerations": [{"operator": "Exists"}],
        "podAnnotations": {"team": "ours"},
        "priorityClassName": "ours",
        "serviceAccountName": "ours",
    }
    manifests = plane.helm("template", "all", "--kube-version=1.34.0", **values).stdout
    plane.run("kubectl", "create", "--validate=strict", "--filename=-", text=manifests)
    (container,) = plane.get("job", "all")["spec"]["template"]["spec"]["containers"]
    assert container["args"][-5:] == list(map(str, values["args"][1:]))
    assert container["resources"]["limits"] == {"memory": "1Ti", "nvidia.com/gpu": "8"}
    plane.run("helm", "lint", "--strict", "--set=image=backstay", "--kube-version=1.34.0", CHART)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"image": ""}, "image"),
        ({"node": 4}, "node"),
        ({"args": ["--model", "tiny"]}, "args"),
        ({"nodes": 1, "spares": 1}, "can't have spares"),
    ],
)
def test_bad_values_are_refused_by_name(plane, values, cause):
    result = plane.helm("install", "refused", **values)
    assert result.returncode != 0 and cause in result.stderr
