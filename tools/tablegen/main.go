// Command tablegen writes the protobuf table of steersman-wire from the Go
// types of Kubernetes. To regenerate the table, from the repository's root:
//
//	go generate -C tools ./...
//
// It reads Go declarations because the .proto files do not say which zero
// values JSON omits. It reads them as source because list keys are only in
// comments, and because one program cannot link several releases of a module.
package main

//go:generate go run . ../../crates/steersman-wire/src/table/generated.rs

import (
	"log"
	"os"
)

// The releases whose servers the table serves, newest first.
var releases = []string{"v0.37.4", "v0.36.8", "v0.35.12", "v0.34.13", "v0.33.13"}

func main() {
	log.SetFlags(0)
	log.SetPrefix("tablegen: ")
	if len(os.Args) != 2 {
		log.Fatal("usage: tablegen OUTPUT.rs")
	}
	var tables []*table
	for _, version := range releases {
		tables = append(tables, describe(download(version)))
	}
	check(os.WriteFile(os.Args[1], render(merge(tables)), 0o644))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
