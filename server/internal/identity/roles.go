package identity

import (
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/lockstep-fleet/lockstep/internal/pki"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

var (
	admins  = []pki.Role{pki.Admin}
	users   = []pki.Role{pki.Admin, pki.Viewer}
	nodes   = []pki.Role{pki.Node}
	members = []pki.Role{pki.Admin, pki.Viewer, pki.Node}
)

// roles says who may call each method. One that is not here cannot be called, except Join, which needs no certificate.
var roles = map[string][]pki.Role{
	pb.AdminService_Plan_FullMethodName:             users,
	pb.AdminService_PlanStream_FullMethodName:       users,
	pb.AdminService_ListRevisions_FullMethodName:    users,
	pb.AdminService_DiffRevision_FullMethodName:     users,
	pb.AdminService_ListConfigs_FullMethodName:      users,
	pb.AdminService_ListRendered_FullMethodName:     users,
	pb.AdminService_ListSecrets_FullMethodName:      users,
	pb.AdminService_ListPools_FullMethodName:        users,
	pb.AdminService_WatchPools_FullMethodName:       users,
	pb.AdminService_ListNodes_FullMethodName:        users,
	pb.AdminService_WatchNodes_FullMethodName:       users,
	pb.AdminService_ListPackages_FullMethodName:     users,
	pb.AdminService_ListEvents_FullMethodName:       users,
	pb.AdminService_WatchEvents_FullMethodName:      users,
	pb.AdminService_ListAuditRecords_FullMethodName: users,
	pb.AdminService_GetCaller_FullMethodName:        users,
	pb.AdminService_GetMetrics_FullMethodName:       users,
	pb.AdminService_GetVersion_FullMethodName:       users,

	pb.AdminService_Apply_FullMethodName:           admins,
	pb.AdminService_ApplyStream_FullMethodName:     admins,
	pb.AdminService_DeleteConfig_FullMethodName:    admins,
	pb.AdminService_DeletePool_FullMethodName:      admins,
	pb.AdminService_Undo_FullMethodName:            admins,
	pb.AdminService_GetRenderedFile_FullMethodName: admins,
	pb.AdminService_SetSecret_FullMethodName:       admins,
	pb.AdminService_DeleteSecret_FullMethodName:    admins,
	pb.AdminService_PausePool_FullMethodName:       admins,
	pb.AdminService_ResumePool_FullMethodName:      admins,
	pb.AdminService_RetryPool_FullMethodName:       admins,
	pb.AdminService_ApprovePool_FullMethodName:     admins,
	pb.AdminService_RebootPool_FullMethodName:      admins,
	pb.AdminService_PatchPools_FullMethodName:      admins,
	pb.AdminService_SurveyPools_FullMethodName:     admins,
	pb.AdminService_LabelNode_FullMethodName:       admins,
	pb.AdminService_RetryNode_FullMethodName:       admins,
	pb.AdminService_HoldNode_FullMethodName:        admins,
	pb.AdminService_UnholdNode_FullMethodName:      admins,
	pb.AdminService_ReleaseNode_FullMethodName:     admins,
	pb.AdminService_SkipDrain_FullMethodName:       admins,
	pb.AdminService_DeleteNode_FullMethodName:      admins,
	pb.AdminService_CreateToken_FullMethodName:     admins,
	pb.AdminService_ListTokens_FullMethodName:      admins,
	pb.AdminService_RevokeToken_FullMethodName:     admins,
	pb.AdminService_RevokeKeys_FullMethodName:      admins,
	pb.AdminService_UnrevokeKeys_FullMethodName:    admins,
	pb.AdminService_ListKeys_FullMethodName:        admins,
	pb.AdminService_Backup_FullMethodName:          admins,
	pb.AdminService_CreateUser_FullMethodName:      admins,
	pb.AdminService_ListUsers_FullMethodName:       admins,
	pb.AdminService_EnableUser_FullMethodName:      admins,
	pb.AdminService_RevokeUser_FullMethodName:      admins,

	pb.NodeService_Session_FullMethodName: nodes,

	healthpb.Health_Check_FullMethodName: members,
	healthpb.Health_List_FullMethodName:  members,
	healthpb.Health_Watch_FullMethodName: users,

	"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo":      users,
	"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo": users,
}
