import subprocess
import sys


def test_the_methods_import_without_the_lab_or_its_extras():
    code = "from robustlib.matching import *; from robustlib.proportions import *;"
    code += "from robustlib.transport import *; from robustlib.geodesics import *;"
    code += "import sys; print(*sys.modules)"
    loaded = set(
        subprocess.check_output([sys.executable, "-c", code], text=True).split()
    )
    extras = {"matplotlib", "ot", "pandas", "pooch", "sklearn"}
    extras |= {"scipy", "sympy", "torch._dynamo"}  # each takes up to a second
    assert not loaded & {"robustlib.lab", "robustlib.proofs", *extras}
