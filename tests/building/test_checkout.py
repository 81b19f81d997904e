import pytest

from kernel_usage.model.errors import UsageError
from support import call, edit


def test_the_root_from_inside_and_from_the_monorepo(project, tmp_path):
    root = tmp_path / "rocm-libraries/projects/composablekernel"
    root.parent.mkdir(parents=True)
    project.rename(root)
    (root.parent / "rocblas").mkdir()
    for start in (root / "example/gemm", root, root.parent.parent):
        assert call("verify_repo", repo=start)["root"] == str(root)
    with pytest.raises(UsageError, match=f"Go to {root}"):
        call("verify_repo", repo=root.parent / "rocblas")


def test_an_older_tree_and_any_project(project):
    (project / ".ck-project-root").unlink()
    with pytest.raises(UsageError, match="any_project"):
        call("verify_repo", repo=project)
    answer = call("verify_repo", repo=project / "library", any_project=True)
    assert (answer["root"], answer["is_ck"]) == (str(project), False)
    (project / "script").mkdir()
    (project / "script/cmake-ck-dev.sh").touch()
    assert call("verify_repo", repo=project)["is_ck"]


def test_any_project_still_needs_hip(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text("project(chip CXX)\n")
    with pytest.raises(UsageError, match="mentions HIP"):
        call("verify_repo", repo=tmp_path, any_project=True)
    edit(tmp_path / "CMakeLists.txt", "CXX", "CXX HIP")
    assert call("verify_repo", repo=tmp_path, any_project=True)["root"] == str(tmp_path)
