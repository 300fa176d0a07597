// Command etcd is the etcd that the benchmark runs on. Packaged builds are
// often too old for watch-list, which the peers need to be at their best.
package main

import (
	"os"

	"go.etcd.io/etcd/server/v3/etcdmain"
)

func main() {
	etcdmain.Main(os.Args)
}
