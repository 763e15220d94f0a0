import json
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import irtool

pytestmark = pytest.mark.paddle

SCRIPT = """\
import sys, os, paddle
net = paddle.nn.Sequential(paddle.nn.Linear(4, 4), paddle.nn.LayerNorm(4), paddle.nn.Linear(4, 1))
net[1].weight.set_value(paddle.to_tensor([1.0, 2, 3, 4]))
optimizer = paddle.optimizer.SGD(0.1, parameters=net.parameters())
{setup}
try:
    for step in range(1, 5):
        print("step", step)
        {each}
        net(paddle.randn([3, 4])).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()
finally:
    open("saved", "w")
"""


def network(paddle):
    nn = paddle.nn
    return nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1D(6), nn.GELU(), nn.Linear(6, 1))


def train(paddle, net, optimizer):
    for _ in range(2):
        net(paddle.randn([5, 4])).square().mean().backward()
    optimizer.step()


@pytest.mark.parametrize("name", ["SGD", "Momentum", "Adam", "AdamW", "RMSProp", "Lamb"])
def test_a_whole_step_is_ok_and_runs_as_it_would_have(paddle, name):
    def made():
        paddle.seed(1)
        net, clip = network(paddle), paddle.nn.ClipGradByGlobalNorm(0.1)
        kind = getattr(paddle.optimizer, name)
        return net, kind(learning_rate=0.1, parameters=net.parameters(), grad_clip=clip)

    plain, optimizer = made()
    train(paddle, plain, optimizer)
    draw = paddle.rand([]).item()
    net, optimizer = made()
    with irtool.watch() as step:
        train(paddle, net, optimizer)
    assert step.report and not step.report.findings, step.report
    assert paddle.rand([]).item() == draw
    for key, value in plain.state_dict().items():
        np.testing.assert_array_equal(net.state_dict()[key].numpy(), value.numpy())


def test_the_program_of_a_step_computes_its_gradients_and_updates(paddle):
    net = network(paddle)
    optimizer = paddle.optimizer.Momentum(0.1, parameters=net.parameters())
    x = paddle.randn([5, 4])
    with irtool.watch() as step:
        (loss := net(x).square().mean()).backward()
        optimizer.step()
    found = irtool.run(step.program, {})
    close = {"rtol": 1e-4, "atol": 1e-5}
    np.testing.assert_allclose(found["loss"], loss.numpy(), **close)
    np.testing.assert_allclose(found["0.weight@GRAD"], net[0].weight.grad.numpy(), **close)
    for name, tensor in net.state_dict().items():
        np.testing.assert_allclose(found[f"{name}@UPDATED"], tensor.numpy(), **close)


def test_a_wrong_update_and_a_forgotten_weight_are_named(paddle, plant):
    net = network(paddle)
    optimizer = paddle.optimizer.SGD(0.1, parameters=net[3].parameters())
    with irtool.watch() as step:
        train(paddle, net, optimizer)
    assert step.report and "the optimizer does not update them" in str(step.report)
    plant("pd_op.sgd_", lambda kernel, weight, rate, *more: kernel(weight, rate * 2, *more))
    with irtool.watch() as step:
        train(paddle, net, optimizer)
    assert {finding.op for finding in step.report.faults} == {"pd_op.sgd_"}


def test_an_update_that_does_not_do_its_job_has_a_note(paddle):
    net = paddle.nn.Linear(4, 1)

    def notes(rate, owner):
        with irtool.watch() as step:
            train(paddle, net, paddle.optimizer.SGD(rate, parameters=owner.parameters()))
        assert step.report, step.report
        return str(step.report)

    assert "the update does not change them" in notes(0.0, net)
    assert "does not update them" in notes(0.1, paddle.nn.Linear(4, 1))
    assert "on top of one from before this step" in notes(0.1, net)


def test_a_nan_from_paddle_grad_is_found(paddle):
    x = paddle.to_tensor([4.0, -1.0], stop_gradient=False)
    with irtool.watch() as step:
        paddle.grad(paddle.where(x > 0, x.sqrt(), paddle.zeros_like(x)).sum(), x)
    assert step.report.verdict == "wrong" and "pd_op.sqrt is the first op" in str(step.report)


def test_a_decorated_layer_is_compared_with_eager_mode(paddle, models):
    x = paddle.ones([2, 3])
    x.stop_gradient = False
    for function, verdict in ((models.rarely_sin, "ok"), (models.add_in_place, "wrong")):
        with irtool.watch() as step:
            paddle.jit.to_static(function, full_graph=True)(x).sum().backward()
        assert step.report.verdict == verdict, step.report


def test_a_layer_that_is_made_inside_the_block_has_weights_too(paddle):
    with irtool.watch() as step:
        first, second = paddle.nn.Linear(4, 4), paddle.nn.Linear(4, 1)
        second(first(paddle.randn([5, 4])).detach()).sum().backward()
    assert step.report and "'weight', 'bias' get no gradient" in str(step.report), step.report


def test_a_block_with_no_backward_pass_is_unknown(paddle):
    with irtool.watch() as step:
        network(paddle)(paddle.randn([5, 4]))
        with pytest.raises(irtool.IRError, match="still being watched"):
            _ = step.report
    assert step.report.verdict == "unknown" and "no backward pass ran" in str(step.report)


def test_the_workers_of_a_data_loader_are_not_recorded(paddle):
    class Images(paddle.io.Dataset):
        def __len__(self):
            return 8

        def __getitem__(self, index):
            return paddle.full([100, 100], float(index)).sin().numpy()

    net = paddle.nn.Linear(100, 100)
    with irtool.watch() as step:
        for batch in paddle.io.DataLoader(Images(), batch_size=2, num_workers=2):
            net(batch).tanh().sum().backward()
    assert step.report, step.report


def watch(folder, *words, setup="", each="pass", before=()):
    Path(folder, "train.py").write_text(SCRIPT.format(setup=setup, each=each))
    command = [*before, sys.executable, "-m", "irtool", "watch", *words, "train.py", "--json"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)


def test_the_command_audits_the_chosen_step_and_ends_the_script_there(tmp_path):
    each = "net[1].weight.stop_gradient = step == 3 and sys.argv[1:] == ['--json']"
    done = watch(tmp_path, "--step", "2", each=each)
    assert (done.returncode, done.stdout.splitlines()[:-1]) == (0, ["step 1", "step 2"]), (
        done.stderr
    )
    done = watch(tmp_path, "--step", "3", "--json", "--report", "found", each=each)
    assert done.returncode == 1 and "step 3" in done.stderr
    finding = json.loads(done.stdout)["findings"][0]
    assert finding["op"] == "pd_op.layer_norm_grad" and "train.py:10" in finding["location"]
    assert (tmp_path / "found" / "reproduce.py").exists() and not (tmp_path / "saved").exists()


def test_the_command_finds_the_first_step_that_is_not_finite(tmp_path):
    each = "(net[0].bias * 0 + (step != 3)).sqrt().sum().backward()"
    done = watch(tmp_path, "--step", "nan", each=each)
    assert done.returncode == 1 and "step 3 is the first" in done.stderr, done.stderr
    assert "pd_op.sqrt_grad is the first op" in done.stderr
    done = watch(tmp_path, "--step", "nan")
    assert done.returncode == 3 and "no NaN and no infinity, after 4 whole steps" in done.stderr


def test_a_crash_names_the_op_and_an_early_end_is_unknown(tmp_path):
    setup = "import ctypes"
    each = "net(paddle.ones([1, 4])); paddle.tanh(paddle.ones([2])); ctypes.string_at(0)"
    done = watch(tmp_path, setup=setup, each=each)
    assert done.returncode == 3
    assert (
        "train.py:9" in done.stderr
        and "Segmentation fault) in the code after pd_op.tanh" in done.stderr
    )
    done = watch(tmp_path, "--step", "9")
    assert done.returncode == 3 and "before step 9 was over, after 4 whole steps" in done.stderr


def test_each_rank_reports_for_itself(tmp_path):
    """Paddle's store listens on every address, so the ranks get a network with only loopback."""
    up = "import fcntl, socket, struct; flags = struct.pack('16sH22x', b'lo', 65)"
    up += "; fcntl.ioctl(socket.socket(), 0x8914, flags)"  # SIOCSIFFLAGS
    alone = [
        "unshare",
        "--net",
        "--map-root-user",
        "sh",
        "-c",
        '"$0" -c "$1" && shift && exec "$@"',
    ]
    alone += [sys.executable, up]
    if not shutil.which("unshare") or subprocess.run([*alone, "true"]).returncode:
        pytest.skip("no network namespace can be made here")
    setup = "paddle.distributed.init_parallel_env(); inner = net; net = paddle.DataParallel(net)"
    each = "inner[1].weight.stop_gradient = False; paddle.seed(paddle.distributed.get_rank())"
    setup += "\nif paddle.distributed.get_rank(): inner[0].bias.register_hook(lambda g: g * 2)"
    Path(tmp_path, "train.py").write_text(SCRIPT.format(setup=setup, each=each))
    launch = ["-m", "paddle.distributed.launch", "--nproc_per_node=2", "--host=127.0.0.1"]
    command = [
        str(Path(sys.executable).with_name("irtool")),
        "watch",
        "--report",
        "found",
        "train.py",
    ]
    done = subprocess.run(
        [*alone, "env", "PADDLE_DISTRI_BACKEND=gloo", sys.executable, *launch, *command],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=300,
    )
    reports = sorted(tmp_path.glob("found/rank*/report.json"))
    verdicts = [json.loads(report.read_text())["verdict"] for report in reports]
    assert verdicts == ["ok", "wrong"], done.stdout + done.stderr


@pytest.mark.parametrize("scale", [128.0, 1e7])
def test_loss_scaling_is_judged(paddle, monkeypatch, scale):
    """Paddle switches the scaler off on a CPU, though it has the kernels."""
    from paddle.amp import grad_scaler

    with monkeypatch.context() as patch:
        patch.setattr(grad_scaler, "_dygraph_tracer", Mock())
        scaler = paddle.amp.GradScaler(init_loss_scaling=scale)
    monkeypatch.setattr(grad_scaler.amp_global_state(), "amp_dtype", "float16")
    paddle.seed(0)
    net, x = paddle.nn.Linear(3, 2), paddle.randn([4, 3])
    optimizer = paddle.optimizer.SGD(0.1, parameters=net.parameters())
    with irtool.watch() as step:
        scaler.scale(net(x).astype("float16").astype("float32").square().mean()).backward()
        scaler.step(optimizer)
    assert scaler.is_enable()
    assert "taken as it is" not in str(step.report)
    assert step.report.verdict == ("ok" if scale == 128 else "unknown"), str(step.report)
    assert ("lower the loss scale" in str(step.report)) == (scale != 128)
