package renderer_test

import (
	"fmt"

	"github.com/lockstep-fleet/lockstep/renderer"
)

func Example() {
	const motd = `
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
spec:
  config:
    ignition: {version: 3.5.0}
    storage:
      files:
        - path: /etc/motd
          contents: {source: "data:,Hello"}
`
	files := []renderer.File{{Name: "50-motd.yaml", Data: []byte(motd)}}
	objects, diagnostics := renderer.Read(files, renderer.Options{Pool: "worker"})
	if diagnostics.HasErrors() {
		fmt.Println(diagnostics)
		return
	}
	rendered, diagnostics := renderer.Render(objects.Configs)
	if diagnostics.HasErrors() {
		fmt.Println(diagnostics)
		return
	}
	fmt.Println(rendered.Configs)
	for _, file := range rendered.Spec.GetFiles() {
		fmt.Printf("%s %04o %s\n", file.GetPath(), file.GetMode(), objects.Contents[file.GetContents().GetDigest()])
	}
	// Output:
	// [50-motd]
	// /etc/motd 0644 Hello
}
