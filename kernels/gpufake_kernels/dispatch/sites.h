// `_walk_stack` of gpufake/sites.py. Python answers each question about a frame, once.

#pragma once

#include <map>
#include <unordered_map>

#include "frames.h"

namespace {
namespace sites {

using py::Ref;

constexpr size_t kMaxCodeObjects = 20000;

// Sites are never freed.
struct Line {
  PyObject* site = nullptr;
  bool is_users_own = false;
};

struct Code {
  Ref pinned;
  bool has_lines;
  std::unordered_map<int, Line> by_instruction;
};

// Another thread may clear this during any call to Python.
auto& codes = *new std::unordered_map<PyObject*, Code>;
auto& pairs = *new std::map<std::pair<PyObject*, PyObject*>, PyObject*>;

Line line_of(const py::Frame& frame) {
  Ref code = frame.code();
  auto known = codes.find(code);
  if (known == codes.end()) {
    if (codes.size() >= kMaxCodeObjects) std::exchange(codes, {}).clear();
    bool has_lines = py::shared<"has_lines">()(code).truth();
    known = codes.try_emplace(code, Code{code, has_lines, {}}).first;
  }
  if (!known->second.has_lines) return {};
  int instruction = frame.instruction();
  auto found = known->second.by_instruction.find(instruction);
  if (found != known->second.by_instruction.end()) return found->second;

  Ref site = py::shared<"line_of">()(frame.object());
  if (site.is_none()) return {};
  Line line{site, py::shared<"is_users_own">()(site).truth()};
  if (known = codes.find(code); known != codes.end()) known->second.by_instruction[instruction] = line;
  return line;
}

Ref walk_stack() {
  PyObject* innermost = nullptr;
  for (py::Frame frame; frame; frame.leave()) {
    Line line = line_of(frame);
    if (!line.is_users_own) {
      innermost = innermost ? innermost : line.site;
      continue;
    }
    if (!innermost) return line.site;
    PyObject*& pair = pairs[{innermost, line.site}];
    if (!pair) pair = py::shared<"called_from">()(innermost, line.site);
    return pair;
  }
  return py::shared<"called_from">()(innermost ? innermost : Py_None, Py_None);
}

}  // namespace sites
}  // namespace
