// This thread's Python frames, from the innermost outwards.

#pragma once

#include "objects.h"

// Python 3.11 has no public way to read a frame's local without keeping all of them alive.
#if PY_VERSION_HEX < 0x030C0000
#define Py_BUILD_CORE
#include <internal/pycore_frame.h>
#undef Py_BUILD_CORE
#endif

namespace {
namespace py {

#if PY_VERSION_HEX < 0x030C0000

class Frame {
 public:
  explicit operator bool() const { return frame_; }
  void leave() { frame_ = complete(frame_->previous); }
  PyObject* code() const { return reinterpret_cast<PyObject*>(frame_->f_code); }
  int instruction() const { return _PyInterpreterFrame_LASTI(frame_); }

  bool traces_lines() const { return !frame_->frame_obj || frame_->frame_obj->f_trace_lines; }

  Ref self() const {
    PyObject* first = frame_->localsplus[0];
    return PyCell_Check(first) ? PyCell_GET(first) : first;
  }

  Ref object() const {
    Ref found = reinterpret_cast<PyObject*>(PyEval_GetFrame());
    while (found && reinterpret_cast<PyFrameObject*>(+found)->f_frame != frame_) {
      found = found.get<"f_back">();
      if (found.is_none()) found = Ref();
    }
    if (!found) Ref::raise(PyExc_MemoryError, "no object could be made for a frame");
    return found;
  }

 private:
  static _PyInterpreterFrame* complete(_PyInterpreterFrame* frame) {
    while (frame && _PyFrame_IsIncomplete(frame)) frame = frame->previous;
    return frame;
  }

  _PyInterpreterFrame* frame_ = complete(PyThreadState_Get()->cframe->current_frame);
};

#else

class Frame {
 public:
  explicit operator bool() const { return object_; }
  void leave() {
    auto* back = reinterpret_cast<PyObject*>(PyFrame_GetBack(frame()));
    object_ = back ? Ref::own(back) : Ref();
  }
  PyObject* code() const { return Ref::own(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame()))); }
  int instruction() const { return PyFrame_GetLasti(frame()); }
  bool traces_lines() const { return object_.get<"f_trace_lines">().truth(); }
  Ref self() const { return Ref::own(PyFrame_GetVar(frame(), attribute<"self">().name)); }
  Ref object() const { return object_; }

 private:
  PyFrameObject* frame() const { return reinterpret_cast<PyFrameObject*>(+object_); }

  Ref object_ = reinterpret_cast<PyObject*>(PyEval_GetFrame());
};

#endif

}  // namespace py
}  // namespace
