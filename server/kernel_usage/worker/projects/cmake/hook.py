"""The CMake code that we put into a configure, and the reading of what it prints.

It leaves out the folders that are not in the scope, and lists the targets at the end. CMake's File
API would list them too, but in one file each, and a folder of 20,000 files is very slow to fill on
fuse-overlayfs.
"""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import Iterable, NamedTuple

from kernel_usage.worker.projects.cmake.outline import ROOT
from kernel_usage.worker.projects.cmake.scope import Scope

_PREFIX = "-- kernel-usage\t"
_SCRIPT = r"""
@USERS_INCLUDE@
get_property(kernel_usage_is_loaded GLOBAL PROPERTY KERNEL_USAGE_IS_LOADED)
if(kernel_usage_is_loaded)
  return()  # CMake reads this file for every project() call
endif()
set_property(GLOBAL PROPERTY KERNEL_USAGE_IS_LOADED TRUE)

function(kernel_usage_stand_in name)
  set(source "${CMAKE_BINARY_DIR}/kernel_usage_stand_in.cpp")
  file(WRITE "${source}" "")
  add_library(${name} OBJECT EXCLUDE_FROM_ALL "${source}")
  message(STATUS "kernel-usage\tstand-in\t${name}")
endfunction()

function(kernel_usage_decide path)
  get_filename_component(path "${path}" ABSOLUTE)
  file(RELATIVE_PATH folder "${CMAKE_SOURCE_DIR}" "${path}")
  string(FIND @BLOCKED@ "|${folder}|" blocked)
  string(FIND @KNOWN@ "|${folder}|" known)
  string(FIND @ADMITTED@ "|${folder}|" admitted)
  # A folder that is not one of the checkout's own, such as a download, is always entered.
  if(blocked EQUAL -1 AND (known EQUAL -1 OR admitted GREATER -1))
    message(STATUS "kernel-usage\tentered\t${folder}")
    set(kernel_usage_enters TRUE PARENT_SCOPE)
  else()
    message(STATUS "kernel-usage\tdeclined\t${folder}")
    set(kernel_usage_enters FALSE PARENT_SCOPE)
    @STAND_INS@
  endif()
endfunction()

# A macro, because a function would swallow what the folder sets with PARENT_SCOPE.
macro(add_subdirectory)
  kernel_usage_decide("${ARGV0}")
  if(kernel_usage_enters)
    _add_subdirectory(${ARGV})
  endif()
endmacro()

function(kernel_usage_list_targets folder)
  get_property(targets DIRECTORY "${folder}" PROPERTY BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_property(kind TARGET ${target} PROPERTY TYPE)
    get_property(links TARGET ${target} PROPERTY INTERFACE_LINK_LIBRARIES)
    if(NOT kind MATCHES "^INTERFACE")
      get_property(own_links TARGET ${target} PROPERTY LINK_LIBRARIES)
      list(APPEND links ${own_links})
    endif()
    message(STATUS "kernel-usage\ttarget\t${target}\t${kind}\t${folder}\t${links}")
  endforeach()
  get_property(inputs DIRECTORY "${folder}" PROPERTY CMAKE_CONFIGURE_DEPENDS)
  foreach(input IN LISTS inputs)
    get_filename_component(input "${input}" ABSOLUTE BASE_DIR "${folder}")
    message(STATUS "kernel-usage\tinput\t${input}")
  endforeach()
  get_property(children DIRECTORY "${folder}" PROPERTY SUBDIRECTORIES)
  foreach(child IN LISTS children)
    kernel_usage_list_targets("${child}")
  endforeach()
endfunction()

if(CMAKE_VERSION VERSION_LESS 3.19)
  # Without DEFER, the only sign of the end is that CMake clears this variable.
  function(kernel_usage_watch variable access value)
    if(access MATCHES "^MODIFIED" AND NOT value)
      kernel_usage_list_targets("${CMAKE_SOURCE_DIR}")
    endif()
  endfunction()
  variable_watch(CMAKE_CURRENT_LIST_DIR kernel_usage_watch)
else()
  cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}"
    CALL kernel_usage_list_targets "${CMAKE_SOURCE_DIR}")
endif()
"""


def hook_script(scope: Scope, known: Iterable[str], stand_ins: str, users_file: str | None) -> str:
    """For CMAKE_PROJECT_INCLUDE, in whose place it includes the file that the user gave."""
    parts = {
        "@USERS_INCLUDE@": f"include({_bracketed(users_file)})" if users_file else "",
        "@STAND_INS@": stand_ins,
        "@BLOCKED@": _folder_list(scope.blocked),
        "@KNOWN@": _folder_list(() if scope.folders is None else known),
        "@ADMITTED@": _folder_list(scope.folders or ()),
    }
    script = _SCRIPT
    for mark, text in parts.items():
        script = script.replace(mark, text, 1)
    return script


class DeclaredTarget(NamedTuple):
    """A target as CMake lists it."""

    kind: str  # such as EXECUTABLE or OBJECT_LIBRARY; a custom target is a UTILITY
    folder: str
    links: str  # a CMake list of targets, libraries and flags, not yet evaluated


@dataclass
class HookReport:
    """What the hook has printed so far."""

    root: str
    entered: list[str] = field(default_factory=lambda: [ROOT])
    declined: list[str] = field(default_factory=list)  # the project wanted them entered
    targets: dict[str, DeclaredTarget] = field(default_factory=dict)
    stand_ins: set[str] = field(default_factory=set)
    declared_inputs: list[str] = field(default_factory=list)

    def read(self, line: str) -> bool:
        """False for a line of CMake's output that is not the hook's."""
        if not line.startswith(_PREFIX):
            return False
        topic, name, *rest = line[len(_PREFIX) :].rstrip("\n").split("\t", 4)
        if topic == "entered":
            self.entered.append(name)
        elif topic == "declined":
            self.declined.append(name)
        elif topic == "input":
            self.declared_inputs.append(name)
        elif topic == "stand-in":
            self.stand_ins.add(name)
        elif name not in self.stand_ins:
            kind, folder, links = rest
            self.targets[name] = DeclaredTarget(kind, os.path.relpath(folder, self.root), links)
        return True


def _folder_list(folders: Iterable[str]) -> str:
    return _bracketed("".join(f"|{folder}|" for folder in sorted(folders)))


def _bracketed(text: str) -> str:
    """A CMake argument in which nothing is expanded, whatever the text holds."""
    fence = "=" * (text.count("=") + 1)
    return f"[{fence}[{text}]{fence}]"
