package main

import (
	"cmp"
	"go/ast"
	"log"
	"reflect"
	"regexp"
	"slices"
	"strings"
)

// merging says how server-side apply and strategic merge patches treat a field.
type merging struct {
	listKeys     []string // the patchMergeKey, if any, comes first
	granular     bool     // apply merges this list or map item by item
	atomicValue  bool     // the struct, or each struct in the list or map, has one owner
	patchMerge   bool
	patchReplace bool
	defaultText  string // the quoted default of a string
}

var markerLine = regexp.MustCompile(`(?m)^\s*\+(?:k8s:\S*?)?(listMapKey|listType|mapType|structType|default)=(.*?)\s*$`)

func markers(doc *ast.CommentGroup, name string) (values []string) {
	for _, match := range markerLine.FindAllStringSubmatch(doc.Text(), -1) {
		if match[1] == name && !slices.Contains(values, match[2]) {
			values = append(values, match[2])
		}
	}
	return values
}

func marker(doc *ast.CommentGroup, name string) string {
	return cmp.Or(markers(doc, name)...)
}

func (d describer) describeMerging(owner *goType, source *ast.Field, tag reflect.StructTag, f field) merging {
	strategies := strings.Split(tag.Get("patchStrategy"), ",")
	m := merging{
		listKeys:     markers(source.Doc, "listMapKey"),
		patchMerge:   f.shape == "List" && slices.Contains(strategies, "merge"),
		patchReplace: slices.Contains(strategies, "replace"),
	}
	if key := tag.Get("patchMergeKey"); key != "" && f.shape == "List" {
		if m.listKeys == nil {
			m.listKeys = []string{key}
		} else if m.listKeys[0] != key {
			log.Fatalf("%s: the patchMergeKey of %s is not its first listMapKey", owner.id(), f.name)
		}
	}
	if text := marker(source.Doc, "default"); strings.HasPrefix(text, `"`) {
		m.defaultText = text
	}

	mapType := cmp.Or(marker(source.Doc, "mapType"), marker(source.Doc, "structType"))
	value := d.messages[f.message]
	switch f.shape {
	case "List":
		listType := marker(source.Doc, "listType")
		m.granular = listType == "map" || listType == "set" || listType == "" && m.patchMerge
	case "Map":
		m.granular = mapType != "atomic"
		value = d.messages[value.fields[2].message]
	}
	m.atomicValue = value != nil && value.atomic
	if f.shape == "Single" && mapType != "" {
		m.atomicValue = mapType == "atomic"
	}
	return m
}
