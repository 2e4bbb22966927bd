//! `proto/control.proto` in Rust.

include!(concat!(env!("OUT_DIR"), "/croupier.control.rs"));

hadoop_rpc::protocol! {
    name: "croupier.Control", version: 1, engine: Protobuf, proxy: ControlProxy,
    pub trait Control {
        fn application_started as "applicationStarted"(request: ApplicationStartedRequest) -> Done;
        fn application_stopped as "applicationStopped"(request: ApplicationStoppedRequest)
            -> ApplicationStoppedResponse;
        fn executor_removed as "executorRemoved"(request: ExecutorRemovedRequest) -> Done;
        fn list_applications as "listApplications"(request: ListApplicationsRequest)
            -> ListApplicationsResponse;
        fn describe_application as "describeApplication"(request: DescribeApplicationRequest)
            -> DescribeApplicationResponse;
        fn get_status as "getStatus"(request: StatusRequest) -> StatusResponse;
        fn get_metrics as "getMetrics"(request: MetricsRequest) -> MetricsResponse;
        fn set_log_level as "setLogLevel"(request: LogLevelRequest) -> LogLevelResponse;
        fn reload_settings as "reloadSettings"(request: ReloadRequest) -> ReloadResponse;
        fn drain as "drain"(request: DrainRequest) -> DrainResponse;
        fn list_workers as "listWorkers"(request: ListWorkersRequest) -> ListWorkersResponse;
        fn change_workers as "changeWorkers"(request: ChangeWorkersRequest)
            -> ChangeWorkersResponse;
        fn list_shuffles as "listShuffles"(request: ListShufflesRequest) -> ListShufflesResponse;
        fn list_dynamic_settings as "listDynamicSettings"(request: ListDynamicSettingsRequest)
            -> ListDynamicSettingsResponse;
        fn set_dynamic_settings as "setDynamicSettings"(request: SetDynamicSettingsRequest) -> Done;
        fn unset_dynamic_settings as "unsetDynamicSettings"(request: UnsetDynamicSettingsRequest)
            -> Done;
        fn list_quotas as "listQuotas"(request: ListQuotasRequest) -> ListQuotasResponse;
        fn list_tags as "listTags"(request: ListTagsRequest) -> ListTagsResponse;
        fn change_tag as "changeTag"(request: ChangeTagRequest) -> Done;
        fn list_settings as "listSettings"(request: ListSettingsRequest) -> ListSettingsResponse;
        fn list_masters as "listMasters"(request: ListMastersRequest) -> ListMastersResponse;
        fn add_master as "addMaster"(request: AddMasterRequest) -> Done;
        fn remove_master as "removeMaster"(request: RemoveMasterRequest) -> Done;
        fn hand_over as "handOver"(request: HandOverRequest) -> Done;
    }
}
