// `_walk_stack` of gpufake/sites.py. Python answers each question about a frame, once.

#pragma once

#include <map>
#include <unordered_map>

#include "objects.h"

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

PyFrameObject* as_frame(PyObject* frame) { return reinterpret_cast<PyFrameObject*>(frame); }

Ref innermost_frame() { return reinterpret_cast<PyObject*>(PyEval_GetFrame()); }

Ref caller_of(PyObject* frame) {
  PyFrameObject* back = PyFrame_GetBack(as_frame(frame));
  return back ? Ref::own(reinterpret_cast<PyObject*>(back)) : Ref();
}

Ref code_of(PyObject* frame) {
  return Ref::own(reinterpret_cast<PyObject*>(PyFrame_GetCode(as_frame(frame))));
}

Line line_of(const Ref& frame) {
  Ref code = code_of(frame);
  auto known = codes.find(code);
  if (known == codes.end()) {
    if (codes.size() >= kMaxCodeObjects) std::exchange(codes, {}).clear();
    bool has_lines = py::shared<"has_lines">()(code).truth();
    known = codes.try_emplace(code, Code{code, has_lines, {}}).first;
  }
  if (!known->second.has_lines) return {};
  int instruction = PyFrame_GetLasti(as_frame(frame));
  auto found = known->second.by_instruction.find(instruction);
  if (found != known->second.by_instruction.end()) return found->second;

  Ref site = py::shared<"line_of">()(frame);
  if (site.is_none()) return {};
  Line line{site, py::shared<"is_users_own">()(site).truth()};
  if (known = codes.find(code); known != codes.end()) known->second.by_instruction[instruction] = line;
  return line;
}

Ref walk_stack() {
  PyObject* innermost = nullptr;
  for (Ref frame = innermost_frame(); frame; frame = caller_of(frame)) {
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
