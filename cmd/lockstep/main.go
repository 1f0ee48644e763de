// Command lockstep rolls MachineConfigs out to a fleet of Linux machines. It is both the server and its command line.
package main

import (
	"os"

	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/command"
)

func main() { os.Exit(command.Main()) }
