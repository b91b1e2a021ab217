"""What holds for every command: help, exit statuses, and no traceback."""

import os
import re
import shlex
import signal
import socket
import subprocess
import sys
from importlib.metadata import version

import pytest

from pinfold.cli.app import main
from pinfold.cli.parser import new_app
from pinfold.cli.table import COMMANDS, Command
from tests.support.programs import find

PINFOLD = [sys.executable, "-m", "pinfold"]


def examples(help_text):
    """The arguments of each `pinfold` command in the examples, without pipes and redirections."""
    section = help_text.partition("\nExample:\n")[2].replace("\\\n", " ")
    for line in section.splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars="|<>&;")
        lexer.whitespace_split = True
        commands = [[]]
        for word in lexer:
            commands.append([]) if re.fullmatch("[|<>&;]+", word) else commands[-1].append(word)
        yield from (words[words.index("pinfold") + 1 :] for words in commands if "pinfold" in words)


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example_that_parses(name, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    assert main([*name.split(), "--help"]) == 0

    shown = set()
    for words in examples(capsys.readouterr().out):
        length = 2 if " ".join(words[:2]) in COMMANDS else 1
        command = COMMANDS[" ".join(words[:length])]
        new_app("pinfold", command.load()).parse_args(words[length:])
        shown.add(command)
    assert COMMANDS[name] in shown


def test_the_overview_lists_every_command_and_loads_no_library():
    script = "from pinfold.cli.app import main; import sys; main(['-h']); print(*sys.modules)"
    out = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert all(command.summary in out for command in COMMANDS.values())
    assert not {"cyclopts", "rich", "msgspec", "asyncio"} & set(out.splitlines()[-1].split())


@pytest.mark.parametrize("name", ["list", "approve route/a@1", "status", "token list"])
def test_a_rest_command_loads_only_what_it_needs(name):
    script = (
        f"from pinfold.cli.app import main; import sys; main({name.split()}); print(*sys.modules)"
    )
    out = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "cyclopts" in out.split()
    assert not {"aiohttp", "a2a", "cryptography", "rich.console", "sqlalchemy"} & set(out.split())


def test_python_dash_m_prints_the_version():
    done = subprocess.run([*PINFOLD, "--version"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, f"pinfold {version('pinfold')}\n")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "Usage: pinfold"),
        ("aprove route/a@1", "Did you mean `pinfold approve`?"),
        ("key", "key rotate"),
        ("key delete", "key revoke"),
        ("--json list", "Options go after the command"),
        ("approve", "REFS"),
        ("show agent/Trip Planner", "Quote a value"),
        ("list --stat pending", "--state"),
        ("list --state waiting", "pending"),
        ("list --limit 0", "--limit"),
        ("list --limit inf", "--limit"),
        ("list --limit 1.5", "--limit"),
        ("list --label team", "--label"),
        ("approve route/a@1 --wait --timeout soon", "--timeout"),
        ("audit --since yesterday", "--since"),
        ("audit --since 999999999w", "--since"),
        ("token create ci", "--role"),
        ("token create ci --role admin --expires 30", "needs a unit"),
        ("policy allow", "say what to allow"),
        ("policy allow --network 10.0.0.1/8", "host bits"),
        ("policy allow --issuer https://login.example.com", "--audience"),
        ("route add a --upstream https://a.example --tool x --describe y=text", "no --tool"),
        ("route add a --upstream https://a.example --label k=1 --label k=2", "two values"),
        ("route add a --upstream https://a.example --header X-Key", "--secret"),
        ("route add a --upstream https://a.example --secret s --client-id c", "--token-url"),
    ],
)
def test_wrong_usage_exits_with_2_and_names_the_cause(line, cause, capsys):
    assert main(line.split()) == 2
    out, err = capsys.readouterr()
    assert out == ""
    assert cause in err


@pytest.mark.parametrize("name", ["absent.json", "."])
def test_a_file_that_cannot_be_read_is_named(name, capsys, tmp_path):
    assert main(["publish", str(tmp_path / name)]) == 1
    assert capsys.readouterr().err.startswith(f"error: {tmp_path / name}: ")


def test_an_endless_file_is_refused_at_the_limit(capsys):
    assert main(["publish", "/dev/zero"]) == 1
    assert "limit of 256 KiB" in capsys.readouterr().err


def test_a_server_command_names_the_extra_that_it_lacks(capsys, monkeypatch, tmp_path):
    (tmp_path / "needy.py").write_text("def serve():\n    import not_installed\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(COMMANDS, "serve", Command("needy:serve", "", "server"))
    assert main(["serve"]) == 1
    assert "pip install 'pinfold[server]'" in capsys.readouterr().err


def test_a_closed_pipe_ends_the_command_quietly():
    reading, writing = os.pipe()
    os.close(reading)
    for words in (["--help"], ["list", "--help"]):
        done = subprocess.run([*PINFOLD, *words], stdout=writing, stderr=subprocess.PIPE)
        assert (done.returncode, done.stderr) == (1, b"")
    os.close(writing)


def test_a_command_runs_with_its_streams_closed():
    closed = subprocess.run(
        ["sh", "-c", '"$@" <&- >&-', "-", *PINFOLD, "publish", "-"], stderr=subprocess.PIPE
    )
    assert (closed.returncode, closed.stderr) == (1, b"error: standard input is empty\n")


def test_ctrl_c_ends_the_command_quietly():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with (
            subprocess.Popen(
                [*PINFOLD, "status"],
                env={**os.environ, "PINFOLD_URL": url, "PINFOLD_TOKEN": "t"},
                stderr=subprocess.PIPE,
                # A suite that runs in the background would hand down an ignored SIGINT.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            ) as process,
            silent.accept()[0],
        ):
            process.send_signal(signal.SIGINT)
            assert (process.wait(), process.stderr.read()) == (130, b"")


def test_bash_completes_commands_and_options(capsys, tmp_path):
    assert main(["completion", "bash"]) == 0
    (tmp_path / "completion").write_text(capsys.readouterr().out)

    def complete(*words):
        script = (
            f"source completion; COMP_WORDS=(pinfold {shlex.join(words)}); "
            f'COMP_CWORD={len(words)}; COMP_LINE="${{COMP_WORDS[*]}}"; COMP_POINT=${{#COMP_LINE}}; '
            '_pinfold; echo "${COMPREPLY[@]}"'
        )
        return subprocess.check_output(["bash", "-c", script], cwd=tmp_path, text=True).split()

    assert complete("appr") == ["approve"]
    assert complete("key", "rot") == ["rotate"]
    assert complete("route", "add", "--all") == ["--all-tools"]
    assert complete("list", "--state", "pe") == ["pending"]


def test_zsh_completes_from_a_file_on_its_path(capsys, tmp_path):
    assert main(["completion", "zsh"]) == 0
    (tmp_path / "_pinfold").write_text(capsys.readouterr().out)
    typist = f"""
        zmodload zsh/zpty; zpty shell {find("zsh")} -f -i
        zpty -w shell 'fpath=($PWD $fpath); autoload compinit; compinit -u -D; echo REA""DY'
        zpty -r shell seen '*READY*'
        zpty -w shell 'pinfold() {{ echo "RAN:$*:"; }}'
        zpty -w shell $'pinfold key rot\\told --js\\t'
        zpty -r shell seen '*RAN:key*:*'; print -r -- $seen
    """
    seen = subprocess.check_output(
        [find("zsh"), "-fc", typist], cwd=tmp_path, text=True, timeout=60
    )
    assert "RAN:key rotate old --json:" in seen


def test_fish_completes_commands_and_options(capsys, tmp_path):
    assert main(["completion", "fish"]) == 0
    (tmp_path / "completion").write_text(capsys.readouterr().out)
    script = "source completion; complete -C 'pinfold key rot'; complete -C 'pinfold list --sta'"
    seen = subprocess.check_output([find("fish"), "-Nc", script], cwd=tmp_path, text=True)
    assert [line.split()[0] for line in seen.splitlines()] == ["rotate", "--state"]
