import ast
from pathlib import Path

import tallymark
from support import python


def test_type_checkers_see_exactly_the_public_names():
    stub = ast.parse(Path(tallymark.__file__).with_suffix(".pyi").read_text())
    imports = [node for node in stub.body if isinstance(node, ast.ImportFrom)]
    homes = {name.asname: node.module for node in imports for name in node.names}
    assert sorted(homes) == tallymark.__all__
    assert all(getattr(tallymark, name).__module__ == module for name, module in homes.items())


def test_importing_writes_no_file_and_opens_no_socket():
    done = python("""
        import sys
        sys.dont_write_bytecode = True
        def audit(event, args):
            if event.startswith("socket.") or (event == "open" and set(str(args[1])) & set("wax")):
                print(event, args)
        sys.addaudithook(audit)
        from tallymark import *
    """)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_a_plain_run_imports_only_what_it_needs():
    done = python("""
        import sys
        before = set(sys.modules)
        from tallymark import evaluate
        evaluate(str.upper, [{"input": "a", "expected": "A"}]).summary()
        added = {name.partition(".")[0] for name in set(sys.modules) - before}
        print(*sorted(added - set(sys.stdlib_module_names) - {"typing_extensions"}))
    """)
    assert done.stdout.split() == ["msgspec", "tallymark"]
