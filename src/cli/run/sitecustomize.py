"""`gputap run` puts this on PYTHONPATH. It waits for `import torch`, and makes way for the program's own sitecustomize.

Every Python that the command starts runs this, so its syntax suits them all and it imports nothing new.
"""

# Python 2 has no annotations.
# mypy: allow-untyped-defs, allow-untyped-calls

import os
import sys

HERE = os.path.dirname(os.path.abspath(__file__))


def attach():
    # The package goes by a private name, since the program may import an installed gputap of another version.
    name = "_gputap_run"
    if name in sys.modules:
        return
    sys.modules[name] = package = type(sys)(name)
    package.__path__ = [os.path.join(os.path.dirname(HERE), "gputap")]
    try:
        # A launcher may have cleared LD_PRELOAD, and then nothing records.
        if __import__(name + "._core")._core.loaded():
            __import__(name + ".pytorch").pytorch.attach()
    except Exception as error:
        if sys.stderr:
            sys.stderr.write("gputap: cannot follow PyTorch, and the program runs on: " + str(error) + "\n")


class Finder:
    """Lets the other finders find torch, and attaches when it has been executed."""

    searching = False

    def find_spec(self, name, path=None, target=None):
        if name != "torch" or self.searching:
            return None
        self.searching = True
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (finder.find_spec(name, None) for finder in finders)), None)
        finally:
            self.searching = False
        # Only this kind of loader is made for one module, and so is ours to change.
        loader = spec.loader if spec else None
        if loader and getattr(loader, "name", None) == name:
            execute = loader.exec_module

            def execute_and_attach(module):
                execute(module)
                vars(loader).pop("exec_module", None)
                attach()

            vars(loader)["exec_module"] = execute_and_attach
        return spec


def make_way():
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != HERE]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if __name__ not in (getattr(error, "name", None), str(error).split(" ")[-1]):
            raise
        # The import that is running us expects to find a module there.
        sys.modules[__name__] = ours


if sys.version_info >= (3, 9):  # noqa: UP036
    sys.meta_path.insert(0, Finder())
make_way()
