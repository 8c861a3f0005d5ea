import sys

import pytest

from engine.common.children import REFUSAL_STATUS, Child, ChildOutcome, ask


def test_an_answer_may_be_larger_than_any_pipe():
    echo = "import sys; sys.stderr.write('noise' * 100_000); sys.stdout.buffer.write(sys.stdin.buffer.read())"
    request = bytes(range(256)) * 4000
    reply = ask(["-c", echo], request, time_limit=60)
    assert (reply.outcome, reply.output) == (ChildOutcome.ANSWERED, request)


def test_a_refusal_gives_its_reason():
    reply = ask(["-c", f"import sys; print('Too größ.', file=sys.stderr); sys.exit({REFUSAL_STATUS})"], time_limit=60)
    assert (reply.outcome, reply.cause) == (ChildOutcome.REFUSED, "Too größ")


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        ("import no_such_tool", "ModuleNotFoundError: No module named 'no_such_tool' (exit status 1)"),
        ("import os; os.kill(os.getpid(), 9)", "it crashed with signal 9"),
        ("raise SystemExit(3)", "exit status 3"),
    ],
)
def test_a_child_s_own_failure_is_no_refusal(program, cause):
    reply = ask(["-c", program], bytes(1 << 20), time_limit=60)
    assert (reply.outcome, reply.cause) == (ChildOutcome.COULD_NOT_ASK, cause)


def test_the_time_limit_holds_while_the_request_is_not_read():
    reply = ask(["-c", "import time; time.sleep(600)"], bytes(1 << 20), time_limit=0.05)
    assert (reply.outcome, reply.timed_out) == (ChildOutcome.COULD_NOT_ASK, True)
    assert reply.cause == "it did not finish within 0.05 s"


def test_a_child_that_cannot_start_is_a_reply_too(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "gone"))
    with Child(["-c", ""]) as child:
        reply = child.next_line()
    assert reply.outcome is ChildOutcome.COULD_NOT_ASK
    assert reply.cause.startswith("it could not be started ([Errno 2]")


def test_a_running_child_answers_line_by_line():
    with Child(["-uc", "print(input().upper()); print(input().upper()); print('half a li', end='')"]) as child:
        for word in (b"one\n", b"two\n"):
            child.send(word)
            assert child.next_line(60).output.strip() == word.upper().strip()
        assert child.next_line(60).output == b""
    assert not child.is_running
