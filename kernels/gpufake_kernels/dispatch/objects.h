// Python's objects, with automatic reference counts and with errors as C++ exceptions.

#pragma once

#include <Python.h>
#include <structmember.h>

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

namespace {
namespace py {

// Python's error indicator is set.
struct Error {};

// Python ends a daemon thread by unwinding its stack without the GIL, once this is true.
inline bool is_exiting() {
#if PY_VERSION_HEX >= 0x030D0000
  return Py_IsFinalizing();
#else
  return _Py_IsFinalizing();
#endif
}

template <size_t N>
struct Name {
  char text[N];
  constexpr Name(const char (&given)[N]) { std::copy_n(given, N, text); }
};

// Remembers where each class keeps an attribute that is one of its `__slots__`.
class Attribute {
 public:
  explicit Attribute(const char* text) : name(PyUnicode_InternFromString(text)) {}

  // Null if the object keeps it elsewhere.
  [[gnu::always_inline]] PyObject** slot_in(PyObject* object) {
    Py_ssize_t offset = Py_TYPE(object) == latest_.first ? latest_.second : look_up(Py_TYPE(object));
    return offset ? reinterpret_cast<PyObject**>(reinterpret_cast<char*>(object) + offset) : nullptr;
  }

  PyObject* const name;

 private:
  static constexpr size_t kMaxClasses = 16;
  using Offset = std::pair<PyTypeObject*, Py_ssize_t>;

  [[gnu::noinline]] Py_ssize_t look_up(PyTypeObject* type) {
    for (const Offset& known : offsets_) {
      if (known.first == type) return (latest_ = known).second;
    }
    if (offsets_.size() == kMaxClasses) return 0;
    PyObject* found = _PyType_Lookup(type, name);
    bool is_member = found && Py_IS_TYPE(found, &PyMemberDescr_Type);
    auto* member = is_member ? reinterpret_cast<PyMemberDescrObject*>(found)->d_member : nullptr;
    Py_INCREF(type);
    return offsets_.emplace_back(type, member && member->type == T_OBJECT_EX ? member->offset : 0).second;
  }

  Offset latest_{};
  std::vector<Offset> offsets_;
};

template <Name name>
[[gnu::always_inline]] inline Attribute& attribute() {
  static Attribute* known;  // The GIL guards it.
  return *(known ? known : known = new Attribute(name.text));
}

class Ref {
 public:
  Ref() = default;
  Ref(PyObject* borrowed) : object_(Py_XNewRef(borrowed)) {}
  Ref(const Ref& other) : Ref(other.object_) {}
  Ref(Ref&& other) noexcept : object_(other.release()) {}
  Ref& operator=(Ref other) {
    std::swap(object_, other.object_);
    return *this;
  }
  [[gnu::always_inline]] ~Ref() {
    if (object_) Py_REFCNT(object_) > 1 ? Py_DECREF(object_) : destroy(object_);
  }

  // Of what a function of Python's API has returned, which is null after an error.
  static Ref own(PyObject* result) {
    if (!result) throw Error();
    Ref ref;
    ref.object_ = result;
    return ref;
  }
  static Ref of(int64_t number) { return own(PyLong_FromLongLong(number)); }

  operator PyObject*() const { return object_; }
  PyObject* release() { return std::exchange(object_, nullptr); }
  bool is_none() const { return object_ == Py_None; }
  bool is_int() const { return PyLong_CheckExact(object_); }
  bool is_instance_of(PyObject* type) const {
    return reinterpret_cast<PyObject*>(Py_TYPE(object_)) == type;
  }

  bool truth() const {
    if (PyBool_Check(object_)) return object_ == Py_True;
    return is_sequence() ? Py_SIZE(object_) : check(PyObject_IsTrue(object_));
  }
  int64_t integer() const {
    int64_t number = PyLong_AsLongLong(object_);
    if (number == -1 && PyErr_Occurred()) throw Error();
    return number;
  }
  bool compare(int relation, PyObject* other) const {
    return check(PyObject_RichCompareBool(object_, other, relation));
  }

  bool is_sequence() const { return PyTuple_Check(object_) || PyList_Check(object_); }
  // Of a tuple, or of a list for as long as no Python code runs.
  std::span<PyObject*> items() const {
    if (!is_sequence()) raise(PyExc_TypeError, "compiled dispatch expected a tuple or a list");
    return {PySequence_Fast_ITEMS(object_), size_t(PySequence_Fast_GET_SIZE(object_))};
  }
  // Of a dict; null if it lacks the key.
  Ref find(PyObject* key) const {
    PyObject* found = PyDict_GetItemWithError(object_, key);
    if (!found && PyErr_Occurred()) throw Error();
    return found;
  }

  template <Name name>
  Ref get() const {
    return get(attribute<name>());
  }
  template <Name name>
  int64_t number() const {
    return get<name>().integer();
  }
  template <Name name>
  void set(PyObject* value) const {
    set(attribute<name>(), value);
  }

  template <typename... Arguments>
  Ref operator()(const Arguments&... arguments) const {
    PyObject* all[] = {nullptr, static_cast<PyObject*>(arguments)...};
    size_t count = sizeof...(arguments) | PY_VECTORCALL_ARGUMENTS_OFFSET;
    return own(PyObject_Vectorcall(object_, all + 1, count, nullptr));
  }
  template <Name name, typename... Arguments>
  Ref call(const Arguments&... arguments) const {
    PyObject* all[] = {object_, static_cast<PyObject*>(arguments)...};
    return own(PyObject_VectorcallMethod(attribute<name>().name, all, std::size(all), nullptr));
  }
  // Of a class: `object.__new__(cls)`.
  Ref instance() const {
    static PyObject* const nothing = PyTuple_New(0);
    return own(PyBaseObject_Type.tp_new(reinterpret_cast<PyTypeObject*>(object_), nothing, nullptr));
  }

  // Of an object that has only `__slots__`: another with the same.
  Ref clone() const {
    PyTypeObject* type = Py_TYPE(object_);
    Ref twin = own(type->tp_alloc(type, 0));
    auto **from = reinterpret_cast<PyObject**>(object_), **to = reinterpret_cast<PyObject**>(twin.object_);
    for (size_t n = sizeof(PyObject) / sizeof *to; n < type->tp_basicsize / sizeof *to; ++n) {
      to[n] = Py_XNewRef(from[n]);
    }
    return twin;
  }

  static int check(int status) {
    if (status < 0) throw Error();
    return status;
  }
  [[noreturn]] static void raise(PyObject* type, const char* message) {
    PyErr_SetString(type, message);
    throw Error();
  }

 private:
  [[gnu::noinline]] static void destroy(PyObject* object) {
    if (!is_exiting()) Py_DECREF(object);
  }

  [[gnu::always_inline]] Ref get(Attribute& attribute) const {
    PyObject** slot = attribute.slot_in(object_);
    return slot && *slot ? Ref(*slot) : own(PyObject_GetAttr(object_, attribute.name));
  }
  void set(Attribute& attribute, PyObject* value) const {
    if (PyObject** slot = attribute.slot_in(object_)) {
      Py_XSETREF(*slot, Py_NewRef(value));
    } else {
      check(PyObject_SetAttr(object_, attribute.name, value));
    }
  }

  PyObject* object_ = nullptr;
};

// `SHARED` of gpufake/machine/compiled.py.
PyObject* shared_names;

template <Name name>
const Ref& shared() {
  static const Ref* found;
  if (!found) found = new Ref(Ref::own(PyObject_GetItem(shared_names, attribute<name>().name)));
  return *found;
}

// A shared class's object as its constructor makes it.
template <Name name>
Ref default_instance() {
  static const Ref* original;
  if (!original) original = new Ref(shared<name>()());
  return original->clone();
}

// Holds a `threading.RLock`.
class Holding {
 public:
  explicit Holding(Ref lock) : lock_(std::move(lock)) { lock_.call<"acquire">(); }
  ~Holding() {
    if (is_exiting()) return;
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    Py_XDECREF(PyObject_CallMethodNoArgs(lock_, attribute<"release">().name));
    PyErr_Restore(type, error, traceback);
  }

 private:
  Ref lock_;
};

using Arguments = std::span<PyObject* const>;

// A function for Python. If `body` gives null, the call goes to the function's `self` instead.
template <Ref (*body)(Arguments)>
PyObject* entry(PyObject* fallback, PyObject* const* given, Py_ssize_t count, PyObject* keywords) {
  try {
    if (Ref result = keywords ? Ref() : body({given, size_t(count)})) return result.release();
  } catch (const Error&) {
    return nullptr;
  }
  return PyObject_Vectorcall(fallback, given, count, keywords);
}

template <Ref (*body)(Arguments)>
PyMethodDef function(const char* name) {
  auto pointer = reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(entry<body>));
  return {name, pointer, METH_FASTCALL | METH_KEYWORDS, nullptr};
}

}  // namespace py
}  // namespace
