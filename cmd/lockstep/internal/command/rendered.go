package command

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"time"

	"github.com/spf13/cobra"

	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/show"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// offerFile gives get rendered its --file.
func (a *app) offerFile(cmd *cobra.Command, q *query) *cobra.Command {
	var file string
	cmd.Flags().StringVar(&file, "file", "", "print the contents of the file at `PATH`, and nothing else")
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

// printFile limits the wait for each piece and not the whole, which may go to a pager.
func (a *app) printFile(ctx context.Context, f *fleet, req *pb.GetRenderedFileRequest) error {
	call, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(callTimeout, func() { cancel(errNoAnswer) })
	defer silence.Stop()
	var held bytes.Buffer // A piece may end inside a character, so a terminal gets whole lines.
	stream, err := f.Admin().GetRenderedFile(call, req)
	for first := true; err == nil; first = false {
		var piece *pb.GetRenderedFileResponse
		silence.Reset(callTimeout)
		if piece, err = stream.Recv(); err != nil {
			break
		}
		if silence.Stop(); first && piece.GetAppended() {
			a.warn("this is only what is appended to each machine's own " + req.GetPath())
		}
		data := piece.GetData()
		if a.terminal != nil {
			held.Write(data)
			data = []byte(show.Block(string(held.Next(bytes.LastIndexByte(held.Bytes(), '\n') + 1))))
		}
		_, err = a.stdout.Write(data)
	}
	switch cause := context.Cause(call); {
	case errors.Is(err, io.EOF):
		fmt.Fprint(a.stdout, show.Block(held.String()))
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case cause != nil:
		return fmt.Errorf("%w from the server in %s; check its log and its etcd", cause, callTimeout)
	}
	return err
}
