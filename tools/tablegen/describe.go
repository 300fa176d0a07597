package main

import (
	"go/ast"
	"go/types"
	"log"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

type table struct {
	messages map[string]*message
	kinds    map[kind]string // to the name of a message
}

type kind struct{ apiVersion, name string }

type message struct {
	form   string // a variant of Rust's Form
	fields map[int]field
	atomic bool
}

type field struct {
	name    string // empty if the field's own fields stand in its place
	shape   string // a variant of Rust's Shape
	scalar  string // a variant of Rust's Type, or empty for a message
	message string
	merging
	omitEmpty bool
	pointer   bool
	dropZero  bool // a zero on the wire is left out of JSON
	fill      bool // JSON has the field even if the wire does not
}

var scalars = map[string]string{
	"bool": "Bool", "int32": "Int32", "int64": "Int64", "string": "Str", "[]byte": "Bytes",
}

// The types that write their own JSON, with their fields from number 1 on.
var customForms = map[string]struct {
	form    string
	scalars []string
}{
	"meta.v1.Time":         {"Time", []string{"Int64", "Int32"}},
	"meta.v1.MicroTime":    {"MicroTime", []string{"Int64", "Int32"}},
	"meta.v1.FieldsV1":     {"Json", []string{"Bytes"}},
	"runtime.RawExtension": {"Json", []string{"Bytes"}},
	"resource.Quantity":    {"Quantity", []string{"Str"}},
	"intstr.IntOrString":   {"IntOrString", []string{"Int64", "Int32", "Str"}},
}

var versionPackage = regexp.MustCompile(`^v\d`)

type describer struct {
	*release
	*table
}

// describe builds the table of one release.
func describe(r *release) *table {
	d := describer{r, &table{messages: map[string]*message{}, kinds: map[kind]string{}}}
	for _, pkg := range r.apiPackages() {
		d.addKinds(pkg, path.Join(pkg.group, path.Base(pkg.path)))
	}
	// Status, the options and discovery's types travel under either name.
	meta := r.load(metaPackage)
	for _, apiVersion := range []string{"v1", "meta.k8s.io/v1"} {
		d.addKinds(meta, apiVersion)
		d.kinds[kind{apiVersion, "WatchEvent"}] = d.addMessage(meta.types["WatchEvent"])
	}
	return d.table
}

func (d describer) addKinds(pkg *goPackage, apiVersion string) {
	for _, t := range pkg.types {
		body, ok := t.expr.(*ast.StructType)
		if ok && t.protobuf && slices.ContainsFunc(body.Fields.List, isTypeMeta) {
			d.kinds[kind{apiVersion, t.name}] = d.addMessage(t)
		}
	}
}

// TypeMeta has no field number: it travels in the envelope.
func isTypeMeta(f *ast.Field) bool {
	return f.Names == nil && strings.HasSuffix(types.ExprString(f.Type), "TypeMeta")
}

func messageName(t *goType) string {
	dir, name := path.Split(t.pkg.path)
	if versionPackage.MatchString(name) {
		name = path.Base(dir) + "." + name
	}
	return name + "." + t.name
}

func (d describer) addMessage(t *goType) string {
	name := messageName(t)
	if d.messages[name] != nil {
		return name
	}
	m := &message{form: "Struct", fields: map[int]field{}, atomic: marker(t.doc, "structType") == "atomic"}
	d.messages[name] = m

	if t.customJSON {
		custom, ok := customForms[name]
		if !ok {
			log.Fatalf("%s writes its own JSON: give it a form", name)
		}
		m.form = custom.form
		for i, scalar := range custom.scalars {
			m.fields[i+1] = field{name: "value", shape: "Single", scalar: scalar}
		}
		return name
	}
	for d.lookup(t, t.expr) != nil {
		t = d.lookup(t, t.expr)
	}
	body, ok := t.expr.(*ast.StructType)
	if !ok {
		items := field{name: "items", shape: "Single"}
		d.setType(&items, t, t.expr)
		if items.shape != "List" {
			log.Fatalf("%s is a message, but neither a struct nor a slice", name)
		}
		m.form, m.fields[1] = "Slice", items
		return name
	}
	for _, f := range body.Fields.List {
		if isTypeMeta(f) {
			m.form = "Kind"
		} else if number, described := d.describeField(t, f); number != 0 {
			m.fields[number] = described
		}
	}
	return name
}

// describeField returns the number 0 for a field that is never sent.
func (d describer) describeField(owner *goType, source *ast.Field) (int, field) {
	var tag reflect.StructTag
	if source.Tag != nil {
		tag = reflect.StructTag(unquote(source.Tag))
	}
	options := strings.Split(tag.Get("json"), ",")
	protobuf := strings.Split(tag.Get("protobuf"), ",")
	if len(protobuf) < 2 {
		if options[0] != "-" {
			log.Fatalf("%s: %v is in JSON but not in protobuf", owner.id(), source.Names)
		}
		return 0, field{}
	}
	number, err := strconv.Atoi(protobuf[1])
	check(err)

	f := field{name: options[0], shape: "Single", omitEmpty: slices.Contains(options[1:], "omitempty")}
	if f.name == "" && source.Names != nil {
		f.name = source.Names[0].Name
	}
	_, f.pointer = source.Type.(*ast.StarExpr)
	d.setType(&f, owner, source.Type)

	form := ""
	if f.message != "" {
		form = d.messages[f.message].form
	}
	omitZero := slices.Contains(options[1:], "omitzero")
	if f.name == "-" || slices.Contains(options[1:], "string") || omitZero && !f.pointer && form != "Time" {
		log.Fatalf("%s: the decoder does not support the tag %s", owner.id(), tag)
	}
	// omitempty has no effect on a struct.
	isStruct := f.shape == "Single" && !f.pointer && form != "" && form != "Slice"
	omitted := omitZero || f.omitEmpty && !isStruct
	f.dropZero = omitted && f.shape == "Single" && !f.pointer
	f.fill = !omitted && !(f.name == "" && f.pointer)

	f.merging = d.describeMerging(owner, source, tag, f)
	return number, f
}

// setType follows expr down to a scalar or a message. The wire types in the
// tags are often wrong, and Kubernetes' own generator ignores them too.
func (d describer) setType(f *field, scope *goType, expr ast.Expr) {
	expr = dereference(expr)
	if scalar, ok := scalars[types.ExprString(expr)]; ok {
		f.scalar = scalar
		return
	}
	if named := d.lookup(scope, expr); named != nil {
		if named.protobuf {
			f.message = d.addMessage(named)
		} else if named.customJSON {
			log.Fatalf("%s writes its own JSON: give it a form", named.id())
		} else {
			d.setType(f, named, named.expr)
		}
		return
	}
	if list, ok := expr.(*ast.ArrayType); ok && f.shape == "Single" {
		f.shape = "List"
		d.setType(f, scope, list.Elt)
		return
	}
	if entries, ok := expr.(*ast.MapType); ok && f.shape == "Single" {
		key, value := field{name: "key", shape: "Single"}, field{name: "value", shape: "Single"}
		d.setType(&key, scope, entries.Key)
		d.setType(&value, scope, entries.Value)
		if key.scalar == "Str" && value.shape == "Single" {
			f.shape, f.message = "Map", "map."+value.scalar+value.message
			d.messages[f.message] = &message{form: "Entry", fields: map[int]field{1: key, 2: value}}
			return
		}
	}
	log.Fatalf("%s: the decoder does not support %s", scope.id(), types.ExprString(expr))
}
