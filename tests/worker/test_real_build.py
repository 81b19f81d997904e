"""Things that projects do, after which the figures must still be the real build's."""

from support import (
    HIP,
    add_probe,
    analyze,
    append,
    by_label,
    kernel_source,
    probed_size,
    run,
    script,
    write,
)


def test_cmakes_precompiled_headers(project, clang):
    folder = add_probe(project)
    write(folder / "size.hpp", "#define SIZE 40\n")
    append(folder / "CMakeLists.txt", "target_precompile_headers(probe PRIVATE size.hpp)")
    assert probed_size(project, compiler=clang) == 40


def test_a_caching_launcher_is_not_run(project, tmp_path):
    add_probe(project, lds_floats="8")
    launcher = script(tmp_path / "ccache", 'case "$*" in *probe.cpp*) exit 1;; esac; exec "$@"')
    assert probed_size(project, cmake_options=[f"CMAKE_CXX_COMPILER_LAUNCHER={launcher}"]) == 8


def test_an_imported_library_and_a_custom_commands_object(project, clang, tmp_path):
    compile = [clang, *HIP, "--offload-arch=gfx942", "-c"]
    run(*compile, write(tmp_path / "imported.cpp", kernel_source("imported", "64")), cwd=tmp_path)
    run("ar", "rc", tmp_path / "libimported.a", tmp_path / "imported.o")
    custom = write(project / "test/custom.hip", kernel_source("custom", "32"))
    append(
        project / "test/CMakeLists.txt",
        "add_library(imported STATIC IMPORTED)\n"
        f"set_target_properties(imported PROPERTIES IMPORTED_LOCATION {tmp_path}/libimported.a)\n"
        f"add_custom_command(OUTPUT custom.o COMMAND {' '.join(compile)} {custom} -o custom.o)\n"
        "target_sources(test_scale PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/custom.o)\n"
        "target_link_libraries(test_scale PRIVATE imported)",
    )
    answer = analyze(project, "test_scale", compiler=clang)
    kernels = by_label(answer)
    assert (kernels["imported"]["lds_size"], kernels["custom"]["lds_size"]) == (256, 128)
    assert (answer["complete"], "libimported.a" in " ".join(answer["warnings"])) == (True, True)
    (tmp_path / "libimported.a").unlink()
    answer = analyze(project, "test_scale", compiler=clang)
    assert (answer["complete"], "could not be read" in answer["warnings"][0]) == (False, True)


def test_a_generator_that_is_a_program_of_the_project_and_feeds_another(project, clang):
    folder = add_probe(project, '#include "size.hpp"')
    write(folder / "tool.cpp", '#include <stdio.h>\nint main() { puts("#define SIZE 12"); }')
    append(
        folder / "CMakeLists.txt",
        "add_executable(tool tool.cpp)\n"
        "add_custom_command(OUTPUT draft COMMAND tool > draft)\n"
        "add_custom_command(OUTPUT size.hpp COMMAND cp draft size.hpp DEPENDS draft)\n"
        "target_sources(probe PRIVATE size.hpp)\n"
        "target_include_directories(probe PRIVATE ${CMAKE_CURRENT_BINARY_DIR})",
    )
    assert probed_size(project, compiler=clang) == 12
    write(folder / "tool.cpp", '#include <stdio.h>\nint main() { puts("#define SIZE 20"); }')
    assert probed_size(project, compiler=clang) == 20


def test_a_generator_that_writes_into_the_checkout(project):
    folder = add_probe(project, '#include "size.hpp"')
    generator = script(folder / "generate.sh", f"echo '#define SIZE 8' > {folder}/size.hpp")
    append(
        folder / "CMakeLists.txt",
        f"add_custom_command(OUTPUT {folder}/size.hpp COMMAND {generator})\n"
        "target_sources(probe PRIVATE size.hpp)",
    )
    assert [probed_size(project) for _ in range(2)] == [8, 8]
    assert analyze(project, "probe")["units"]["compiled"] == 0


def test_sources_with_odd_names(project):
    for number, name in enumerate(["it's", "two words", "a$b", "café"]):
        write(project / f"library/{name}.cpp", kernel_source(f"odd_{number}"))
    assert {f"odd_{number}" for number in range(4)} < by_label(analyze(project, "utility")).keys()
