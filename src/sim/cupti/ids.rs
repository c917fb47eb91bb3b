//! CUPTI's callback id for each export of the simulated driver.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::sync::LazyLock;

static BY_NAME: LazyLock<BTreeMap<CString, u32>> = LazyLock::new(|| {
    let entries = IDS.split_whitespace().filter_map(|entry| entry.split_once('='));
    entries.filter_map(|(name, id)| CString::new(name).ok().zip(id.parse().ok())).collect()
});

pub fn id_of(name: &CStr) -> Option<u32> {
    BY_NAME.get(name).copied()
}

pub fn name_of(wanted: u32) -> Option<&'static CStr> {
    BY_NAME.iter().find(|(_, id)| **id == wanted).map(|(name, _)| name.as_c_str())
}

const IDS: &str = "
    cuArray3DCreate_v2=274 cuArray3DGetDescriptor_v2=275 cuArrayCreate_v2=272 cuArrayDestroy=89
    cuArrayGetDescriptor_v2=273 cuCtxAttach=12 cuCtxCreate_v2=235 cuCtxCreate_v3=645 cuCtxCreate_v4=757
    cuCtxDestroy=11 cuCtxDestroy_v2=322 cuCtxDetach=13
    cuCtxDisablePeerAccess=314 cuCtxEnablePeerAccess=313 cuCtxFromGreenCtx=753 cuCtxGetApiVersion=296
    cuCtxGetCurrent=304 cuCtxGetDevice=16 cuCtxGetDevice_v2=795 cuCtxGetFlags=391 cuCtxGetId=695 cuCtxGetLimit=137
    cuCtxGetStreamPriorityRange=370 cuCtxPopCurrent_v2=324 cuCtxPushCurrent_v2=323 cuCtxSetCurrent=303
    cuCtxSetLimit=136 cuCtxSynchronize=17 cuCtxSynchronize_v2=800 cuDevResourceGenerateDesc=748
    cuDeviceCanAccessPeer=312 cuDeviceComputeCapability=6 cuDeviceGet=3 cuDeviceGetAttribute=9 cuDeviceGetCount=4
    cuDeviceGetDefaultMemPool=606 cuDeviceGetMemPool=610 cuDeviceGetName=5 cuDeviceGetPCIBusId=332
    cuDeviceGetUuid=482 cuDeviceGetUuid_v2=647 cuDevicePrimaryCtxGetState=392 cuDevicePrimaryCtxRelease=387
    cuDevicePrimaryCtxRelease_v2=544 cuDevicePrimaryCtxReset=389 cuDevicePrimaryCtxReset_v2=545
    cuDevicePrimaryCtxRetain=386 cuDevicePrimaryCtxSetFlags=388 cuDevicePrimaryCtxSetFlags_v2=546
    cuDeviceSetMemPool=609 cuDeviceTotalMem_v2=259 cuDriverGetVersion=2 cuEventCreate=118 cuEventDestroy_v2=325
    cuEventElapsedTime=123 cuEventElapsedTime_v2=780 cuEventQuery=120 cuEventRecord=119 cuEventRecordWithFlags=587
    cuEventRecordWithFlags_ptsz=588 cuEventRecord_ptsz=441 cuEventSynchronize=121 cuFuncGetAttribute=85
    cuFuncGetModule=566 cuFuncGetName=718 cuFuncGetParamCount=835 cuFuncGetParamInfo=733 cuFuncSetAttribute=481
    cuFuncSetBlockShape=83 cuFuncSetCacheConfig=86 cuFuncSetSharedSize=84 cuGetErrorName=373 cuGetErrorString=372
    cuGetExportTable=135 cuGetProcAddress=626 cuGetProcAddress_v2=677 cuGraphAddChildGraphNode=525
    cuGraphAddDependencies=518 cuGraphAddDependencies_v2=727 cuGraphAddEmptyNode=526 cuGraphAddEventRecordNode=589
    cuGraphAddEventWaitNode=590 cuGraphAddHostNode=530 cuGraphAddKernelNode=502 cuGraphAddKernelNode_v2=689
    cuGraphAddMemAllocNode=638 cuGraphAddMemFreeNode=639 cuGraphAddMemcpyNode=504 cuGraphAddMemsetNode=506
    cuGraphAddNode=712 cuGraphAddNode_v2=723 cuGraphChildGraphNodeGetGraph=529 cuGraphClone=523 cuGraphCreate=501
    cuGraphDestroy=517 cuGraphDestroyNode=522 cuGraphEventRecordNodeGetEvent=591 cuGraphEventRecordNodeSetEvent=593
    cuGraphEventWaitNodeGetEvent=592 cuGraphEventWaitNodeSetEvent=594 cuGraphExecChildGraphNodeSetParams=586
    cuGraphExecDestroy=516 cuGraphExecEventRecordNodeSetEvent=595 cuGraphExecEventWaitNodeSetEvent=596
    cuGraphExecGetFlags=658 cuGraphExecGetId=813 cuGraphExecHostNodeSetParams=564 cuGraphExecKernelNodeSetParams=538
    cuGraphExecKernelNodeSetParams_v2=692 cuGraphExecMemcpyNodeSetParams=562 cuGraphExecMemsetNodeSetParams=563
    cuGraphExecNodeSetParams=714 cuGraphExecUpdate=561 cuGraphExecUpdate_v2=696 cuGraphGetEdges=535
    cuGraphGetEdges_v2=724 cuGraphGetId=812 cuGraphGetNodes=534 cuGraphGetRootNodes=510 cuGraphHostNodeGetParams=531
    cuGraphHostNodeSetParams=533 cuGraphInstantiate=513 cuGraphInstantiateWithFlags=643
    cuGraphInstantiateWithParams=656 cuGraphInstantiateWithParams_ptsz=657 cuGraphInstantiate_v2=578
    cuGraphKernelNodeGetParams=503 cuGraphKernelNodeGetParams_v2=690 cuGraphKernelNodeSetParams=521
    cuGraphKernelNodeSetParams_v2=691 cuGraphLaunch=514 cuGraphLaunch_ptsz=515 cuGraphMemAllocNodeGetParams=648
    cuGraphMemFreeNodeGetParams=649 cuGraphMemcpyNodeGetParams=505 cuGraphMemcpyNodeSetParams=520
    cuGraphMemsetNodeGetParams=507 cuGraphMemsetNodeSetParams=508 cuGraphNodeFindInClone=524
    cuGraphNodeGetContainingGraph=809 cuGraphNodeGetDependencies=511 cuGraphNodeGetDependencies_v2=725
    cuGraphNodeGetDependentNodes=512 cuGraphNodeGetDependentNodes_v2=726 cuGraphNodeGetEnabled=651
    cuGraphNodeGetLocalId=810 cuGraphNodeGetParams=841 cuGraphNodeGetToolsId=811 cuGraphNodeGetType=509
    cuGraphNodeSetEnabled=650 cuGraphNodeSetParams=713 cuGraphReleaseUserObject=637 cuGraphRemoveDependencies=519
    cuGraphRemoveDependencies_v2=728 cuGraphRetainUserObject=636 cuGraphUpload=580 cuGraphUpload_ptsz=581
    cuGraphicsUnmapResources=134 cuGraphicsUnmapResources_ptsz=444 cuGraphicsUnregisterResource=128
    cuGreenCtxCreate=743 cuGreenCtxDestroy=744 cuGreenCtxStreamCreate=758 cuInit=1 cuIpcOpenEventHandle=335
    cuKernelGetAttribute=686 cuKernelGetFunction=683 cuKernelGetLibrary=754 cuKernelGetName=719
    cuKernelGetParamCount=836 cuKernelGetParamInfo=734 cuKernelSetAttribute=687 cuKernelSetCacheConfig=688
    cuLaunch=115 cuLaunchCooperativeKernel=477 cuLaunchCooperativeKernel_ptsz=478 cuLaunchGrid=116
    cuLaunchGridAsync=117 cuLaunchHostFunc=527 cuLaunchHostFunc_ptsz=528 cuLaunchHostFunc_v2=831
    cuLaunchHostFunc_v2_ptsz=832 cuLaunchKernel=307 cuLaunchKernelEx=652 cuLaunchKernelEx_ptsz=653
    cuLaunchKernel_ptsz=442 cuLibraryEnumerateKernels=740 cuLibraryGetGlobal=684 cuLibraryGetKernel=681
    cuLibraryGetKernelCount=739 cuLibraryGetModule=682 cuLibraryLoadData=678 cuLibraryLoadFromFile=679
    cuLibraryUnload=680 cuLinkDestroy=366 cuMemAddressFree=548 cuMemAddressReserve=547 cuMemAdvise=457
    cuMemAdvise_v2=715 cuMemAllocAsync=598 cuMemAllocAsync_ptsz=599 cuMemAllocFromPoolAsync=611
    cuMemAllocFromPoolAsync_ptsz=612 cuMemAllocHost_v2=294 cuMemAllocManaged=371 cuMemAllocPitch_v2=244
    cuMemAlloc_v2=243 cuMemCreate=549 cuMemFreeAsync=600 cuMemFreeAsync_ptsz=601 cuMemFreeHost=38 cuMemFree_v2=245
    cuMemGetAccess=558 cuMemGetAddressRange_v2=246 cuMemGetAllocationGranularity=556
    cuMemGetAllocationPropertiesFromHandle=557 cuMemGetInfo_v2=242 cuMemHostAlloc=39
    cuMemHostGetDevicePointer_v2=247 cuMemHostGetFlags=42 cuMemHostRegister=301 cuMemHostRegister_v2=379
    cuMemHostUnregister=302 cuMemImportFromShareableHandle=555 cuMemMap=551 cuMemPoolCreate=607 cuMemPoolDestroy=608
    cuMemPoolGetAttribute=604 cuMemPoolImportFromShareableHandle=614 cuMemPoolImportPointer=616
    cuMemPoolSetAccess=605 cuMemPoolSetAttribute=603 cuMemPoolTrimTo=602 cuMemPrefetchAsync=467
    cuMemPrefetchAsync_ptsz=468 cuMemPrefetchAsync_v2=716 cuMemPrefetchAsync_v2_ptsz=717 cuMemRelease=550
    cuMemRetainAllocationHandle=565 cuMemSetAccess=553 cuMemUnmap=552 cuMemcpy=305 cuMemcpy2DAsync_v2=289
    cuMemcpy2DAsync_v2_ptsz=424 cuMemcpy2DUnaligned_v2=288 cuMemcpy2DUnaligned_v2_ptds=406 cuMemcpy2D_v2=287
    cuMemcpy2D_v2_ptds=405 cuMemcpy3DAsync_v2=291 cuMemcpy3DAsync_v2_ptsz=425 cuMemcpy3DBatchAsync=778
    cuMemcpy3DBatchAsync_ptsz=779 cuMemcpy3DBatchAsync_v2=798 cuMemcpy3DBatchAsync_v2_ptsz=799 cuMemcpy3DPeer=320
    cuMemcpy3DPeerAsync=321 cuMemcpy3DPeerAsync_ptsz=427 cuMemcpy3DPeer_ptds=410 cuMemcpy3DWithAttributesAsync=839
    cuMemcpy3DWithAttributesAsync_ptsz=840 cuMemcpy3D_v2=290 cuMemcpy3D_v2_ptds=407 cuMemcpyAsync=306
    cuMemcpyAsync_ptsz=418 cuMemcpyAtoA_v2=286 cuMemcpyAtoA_v2_ptds=404 cuMemcpyAtoD_v2=284 cuMemcpyAtoD_v2_ptds=401
    cuMemcpyAtoHAsync_v2=283 cuMemcpyAtoHAsync_v2_ptsz=420 cuMemcpyAtoH_v2=282 cuMemcpyAtoH_v2_ptds=403
    cuMemcpyBatchAsync=776 cuMemcpyBatchAsync_ptsz=777 cuMemcpyBatchAsync_v2=796 cuMemcpyBatchAsync_v2_ptsz=797
    cuMemcpyDtoA_v2=285 cuMemcpyDtoA_v2_ptds=400 cuMemcpyDtoDAsync_v2=281 cuMemcpyDtoDAsync_v2_ptsz=423
    cuMemcpyDtoD_v2=280 cuMemcpyDtoD_v2_ptds=399 cuMemcpyDtoHAsync_v2=279 cuMemcpyDtoHAsync_v2_ptsz=422
    cuMemcpyDtoH_v2=278 cuMemcpyDtoH_v2_ptds=398 cuMemcpyHtoAAsync_v2=293 cuMemcpyHtoAAsync_v2_ptsz=419
    cuMemcpyHtoA_v2=292 cuMemcpyHtoA_v2_ptds=402 cuMemcpyHtoDAsync_v2=277 cuMemcpyHtoDAsync_v2_ptsz=421
    cuMemcpyHtoD_v2=276 cuMemcpyHtoD_v2_ptds=397 cuMemcpyPeer=318 cuMemcpyPeerAsync=319 cuMemcpyPeerAsync_ptsz=426
    cuMemcpyPeer_ptds=409 cuMemcpyWithAttributesAsync=837 cuMemcpyWithAttributesAsync_ptsz=838 cuMemcpy_ptds=408
    cuMemsetD16Async=218 cuMemsetD16Async_ptsz=429 cuMemsetD16_v2=250 cuMemsetD16_v2_ptds=412 cuMemsetD2D16Async=224
    cuMemsetD2D16Async_ptsz=432 cuMemsetD2D16_v2=253 cuMemsetD2D16_v2_ptds=415 cuMemsetD2D32Async=226
    cuMemsetD2D32Async_ptsz=433 cuMemsetD2D32_v2=254 cuMemsetD2D32_v2_ptds=416 cuMemsetD2D8Async=222
    cuMemsetD2D8Async_ptsz=431 cuMemsetD2D8_v2=252 cuMemsetD2D8_v2_ptds=414 cuMemsetD32Async=220
    cuMemsetD32Async_ptsz=430 cuMemsetD32_v2=251 cuMemsetD32_v2_ptds=413 cuMemsetD8Async=216
    cuMemsetD8Async_ptsz=428 cuMemsetD8_v2=249 cuMemsetD8_v2_ptds=411 cuMipmappedArrayCreate=347
    cuMipmappedArrayDestroy=349 cuMipmappedArrayGetLevel=348 cuModuleEnumerateFunctions=738 cuModuleGetFunction=23
    cuModuleGetFunctionCount=737 cuModuleGetGlobal_v2=241 cuModuleGetLoadingMode=673 cuModuleLoad=18
    cuModuleLoadData=19 cuModuleLoadDataEx=20 cuModuleLoadFatBinary=21 cuModuleUnload=22
    cuOccupancyMaxActiveBlocksPerMultiprocessor=374 cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags=451
    cuParamSetSize=110 cuParamSeti=111 cuParamSetv=113 cuPointerGetAttribute=310 cuPointerGetAttributes=450
    cuProfilerStart=308 cuProfilerStop=309 cuStreamAddCallback=346 cuStreamAddCallback_ptsz=437
    cuStreamAttachMemAsync=377 cuStreamAttachMemAsync_ptsz=438 cuStreamBeginCapture=495
    cuStreamBeginCaptureToGraph=720 cuStreamBeginCaptureToGraph_ptsz=721 cuStreamBeginCapture_ptsz=496
    cuStreamBeginCapture_v2=539 cuStreamBeginCapture_v2_ptsz=540 cuStreamCreate=124 cuStreamCreateWithPriority=367
    cuStreamDestroy=127
    cuStreamDestroy_v2=326 cuStreamEndCapture=497 cuStreamEndCapture_ptsz=498 cuStreamGetCaptureInfo=536
    cuStreamGetCaptureInfo_ptsz=537 cuStreamGetCaptureInfo_v2=629 cuStreamGetCaptureInfo_v2_ptsz=630
    cuStreamGetCaptureInfo_v3=729 cuStreamGetCaptureInfo_v3_ptsz=730 cuStreamGetCtx=483 cuStreamGetCtx_ptsz=484
    cuStreamGetCtx_v2=759 cuStreamGetCtx_v2_ptsz=760 cuStreamGetDevice=774 cuStreamGetDevice_ptsz=775
    cuStreamGetFlags=369 cuStreamGetFlags_ptsz=435 cuStreamGetGreenCtx=752 cuStreamGetId=693 cuStreamGetId_ptsz=694
    cuStreamGetPriority=368 cuStreamGetPriority_ptsz=434 cuStreamIsCapturing=499 cuStreamIsCapturing_ptsz=500
    cuStreamQuery=125 cuStreamQuery_ptsz=439 cuStreamSynchronize=126 cuStreamSynchronize_ptsz=440
    cuStreamUpdateCaptureDependencies=631 cuStreamUpdateCaptureDependencies_ptsz=632
    cuStreamUpdateCaptureDependencies_v2=731 cuStreamUpdateCaptureDependencies_v2_ptsz=732 cuStreamWaitEvent=295
    cuStreamWaitEvent_ptsz=436 cuSurfObjectCreate=343 cuSurfObjectDestroy=344 cuTexObjectCreate=339
    cuTexObjectDestroy=340 cuThreadExchangeStreamCaptureMode=541 cuUserObjectCreate=633 cuUserObjectRelease=635
";
