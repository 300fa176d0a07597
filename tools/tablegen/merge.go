package main

import (
	"log"
	"slices"
)

// merge joins the tables of several releases, newest first, into one that
// reads what any of their servers send.
func merge(tables []*table) *table {
	versions := map[string][]*message{}
	merged := &table{messages: map[string]*message{}, kinds: map[kind]string{}}
	for _, t := range tables {
		for name, m := range t.messages {
			versions[name] = append(versions[name], m)
		}
		for k, name := range t.kinds {
			if merged.kinds[k] == "" {
				merged.kinds[k] = name
			}
		}
	}
	for name, all := range versions {
		merged.messages[name] = mergeMessage(name, all)
	}
	return merged
}

func mergeMessage(name string, all []*message) *message {
	merged := &message{form: all[0].form, fields: map[int]field{}}
	versions := map[int][]field{}
	for _, m := range all {
		for number, f := range m.fields {
			versions[number] = append(versions[number], f)
		}
	}
	for number, fields := range versions {
		f := fields[0]
		// A server that does not know a field writes nothing for it.
		f.fill = f.fill && len(fields) == len(all)
		if slices.ContainsFunc(fields, f.conflictsWith) {
			log.Printf("%s: releases disagree on field %d, so objects that have it will travel as JSON", name, number)
			continue
		}
		merged.fields[number] = f
	}
	return merged
}

// conflictsWith reports whether the same bytes mean different things. A zero
// message does not count: it is null or absent, and those read the same.
func (f field) conflictsWith(g field) bool {
	return f.name != g.name || f.shape != g.shape || f.scalar != g.scalar || f.message != g.message ||
		f.scalar != "" && f.dropZero != g.dropZero
}
