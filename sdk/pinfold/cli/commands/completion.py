"""Shell completion."""

from contextlib import suppress
from typing import Literal

from pinfold.cli.parser import new_app
from pinfold.cli.table import COMMANDS
from pinfold.errors import MissingExtraError


def completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """Print a script that completes commands and options. Save it again after an upgrade.

    Example:
        pinfold completion bash > ~/.local/share/bash-completion/completions/pinfold
        pinfold completion zsh > ~/.zfunc/_pinfold
        pinfold completion fish > ~/.config/fish/completions/pinfold.fish

    Args:
        shell: The shell that will read it.
    """
    root = new_app("pinfold")
    for name, command in COMMANDS.items():
        app = root
        for word in name.split():
            if word not in app:
                app.command(new_app(word))
                app[word].help = ", ".join(
                    n.split()[1] for n in COMMANDS if n.startswith(f"{word} ")
                )
            app = app[word]
        app.help = command.summary
        with suppress(MissingExtraError):
            app.default(command.load())
    script = root.generate_completion(shell=shell)
    print(script)
    if shell == "zsh" and "_cyclopts_pinfold()" in script:
        # zsh calls the function that has its file's name, which is not the name that cyclopts uses.
        print("compdef _cyclopts_pinfold pinfold")
        print('if [[ $funcstack[1] == _pinfold ]]; then _cyclopts_pinfold "$@"; fi')
