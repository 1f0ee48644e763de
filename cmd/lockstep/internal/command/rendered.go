package command

import (
	"bytes"
	"context"
	"fmt"
	"path"

	"github.com/spf13/cobra"

	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// offerFile gives get rendered its --file.
func (a *app) offerFile(cmd *cobra.Command, q *query) *cobra.Command {
	var file string
	cmd.Flags().StringVar(&file, "file", "", "print only the contents of the file at `PATH`")
	must(cmd.RegisterFlagCompletionFunc("file", cobra.NoFileCompletions))
	list := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case !cmd.Flags().Changed("file"):
			return list(cmd, args)
		case len(args) == 0:
			return usageError("--file needs the NAME of a rendered config or a pool")
		case !path.IsAbs(file):
			return usageError("--file takes an absolute path, such as /etc/chrony.conf")
		case q.watch || q.output != "":
			return usageError("--file prints a file as it is, once; leave out --output and --watch")
		}
		return a.connected(func(ctx context.Context, f *fleet, _ []string) error {
			return a.printFile(ctx, f, &pb.GetRenderedFileRequest{Name: args[0], Path: file})
		})(cmd, args)
	}
	return cmd
}

func (a *app) printFile(ctx context.Context, f *fleet, req *pb.GetRenderedFileRequest) error {
	var held bytes.Buffer // A piece may end inside a character, so a terminal gets whole lines.
	first := true
	err := eachPiece(ctx, callTimeout, f.Admin().GetRenderedFile, req, func(piece *pb.GetRenderedFileResponse) error {
		if first && piece.GetAppended() {
			a.warn("this is only what is appended to each machine's own " + req.GetPath())
		}
		if piece.GetTemplate() {
			a.warn("this is a template, shown unexpanded; `lockstep render --node NAME` expands it")
		}
		first = false
		data := piece.GetData()
		if a.terminal != nil {
			held.Write(data)
			data = []byte(text.Block(string(held.Next(bytes.LastIndexByte(held.Bytes(), '\n') + 1))))
		}
		_, err := a.stdout.Write(data)
		return err
	})
	if err == nil {
		fmt.Fprint(a.stdout, text.Block(held.String()))
	}
	return err
}
