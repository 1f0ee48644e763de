// Command lockstep-node is Lockstep's node daemon.
package main

import (
	"os"

	"github.com/lockstep-fleet/lockstep/cmd/internal/nodecommand"
)

func main() { os.Exit(nodecommand.Main()) }
