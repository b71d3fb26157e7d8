// The second-level trap handler. Without one, the driver's own handler steps over a trap and halts a
// wave on an exception without telling anyone (cwsr_trap_handler_gfx9.asm, L_NO_NEXT_TRAP).
//
// On entry ttmp[0:1] hold the PC and the trap's id, ttmp12 the wave's status, and ttmp[14:15] the
// data address given to SET_TRAP_HANDLER. A debug trap is stepped over. Anything else is reported and
// the wave is halted for good.
// build: trap_handler.bundle portable

#if defined(__GFX12__)
#define TRAP_ID (28 | 4 << 16)
#define HALT_BIT 14
#define EXCEPTIONS hwreg(HW_REG_EXCP_FLAG_PRIV)
#define ILLEGAL_BIT 6
#define VIOLATION_BIT 4
#define WAIT_FOR_SCALARS s_wait_kmcnt 0
#else
#define TRAP_ID (16 | 8 << 16)
#define HALT_BIT 13
#define EXCEPTIONS hwreg(HW_REG_TRAPSTS)
#define ILLEGAL_BIT 11
#define VIOLATION_BIT 8
#define WAIT_FOR_SCALARS s_waitcnt lgkmcnt(0)
#endif

#define DEBUG_TRAP 3
// The interrupt carries the queue's doorbell in its low 10 bits, then one bit for each code of
// kfd_dbg_trap_exception_code.
#define REPORT(code) (1 << (9 + code))
#define EC_TRAP 2
#define EC_MATH_ERROR 3
#define EC_ILLEGAL_INSTRUCTION 4
#define EC_APERTURE_VIOLATION 6

.text
.p2align 8
.globl trap_handler
.protected trap_handler
.type trap_handler, @object
trap_handler:
  s_getreg_b32 ttmp2, EXCEPTIONS
  s_mov_b32 ttmp3, REPORT(EC_ILLEGAL_INSTRUCTION)
  s_bitcmp1_b32 ttmp2, ILLEGAL_BIT
  s_cbranch_scc1 .Lreport
  s_mov_b32 ttmp3, REPORT(EC_APERTURE_VIOLATION)
  s_bitcmp1_b32 ttmp2, VIOLATION_BIT
  s_cbranch_scc1 .Lreport
  s_mov_b32 ttmp3, REPORT(EC_MATH_ERROR)
  s_bfe_u32 ttmp2, ttmp1, TRAP_ID
  s_cbranch_scc0 .Lreport
  s_mov_b32 ttmp3, REPORT(EC_TRAP)
  s_cmp_eq_u32 ttmp2, DEBUG_TRAP
  s_cbranch_scc0 .Lreport
  s_add_u32 ttmp0, ttmp0, 4
  s_addc_u32 ttmp1, ttmp1, 0
  s_branch .Lreturn

.Lreport:
  // A driver without queue exceptions drops the interrupt. There the data address is an unmapped
  // page, and the page fault is the report.
  s_or_b32 ttmp2, ttmp14, ttmp15
  s_cbranch_scc0 .Linterrupt
  s_load_dword ttmp2, ttmp[14:15], 0
  WAIT_FOR_SCALARS
  s_branch .Lhalt

.Linterrupt:
#if defined(__GFX9__) || defined(__GFX10__)
  // The doorbell arrives in exec_lo and clears its top bit. The wave is not resumed, so exec may be lost.
  s_mov_b32 exec_lo, 1 << 31
  s_sendmsg sendmsg(MSG_GET_DOORBELL)
.Lawait_doorbell:
  s_nop 7
  s_bitcmp1_b32 exec_lo, 31
  s_cbranch_scc1 .Lawait_doorbell
  s_mov_b32 ttmp2, exec_lo
#else
  s_sendmsg_rtn_b32 ttmp2, sendmsg(MSG_RTN_GET_DOORBELL)
  WAIT_FOR_SCALARS
#endif
  s_and_b32 ttmp2, ttmp2, 0x3ff
  s_or_b32 m0, ttmp2, ttmp3
  s_nop 0
  s_sendmsg sendmsg(MSG_INTERRUPT)
  WAIT_FOR_SCALARS

.Lhalt:
  // A wave that is halted on s_endpgm cannot be saved, so it is moved to a loop first.
  s_getpc_b64 ttmp[0:1]
.Lhere:
  s_add_u32 ttmp0, ttmp0, .Lparked - .Lhere
  s_addc_u32 ttmp1, ttmp1, 0
  s_bitset1_b32 ttmp12, HALT_BIT

.Lreturn:
  // The first-level handler moved the replay state of IB_STS into a ttmp register.
#if defined(__GFX9__)
#if defined(__gfx9_4_generic__)
  s_lshr_b32 ttmp2, ttmp13, 11
#else
  s_lshr_b32 ttmp2, ttmp11, 11
#endif
  s_and_b32 ttmp2, ttmp2, 0x1f8000
  s_setreg_b32 hwreg(HW_REG_IB_STS), ttmp2
#elif defined(__gfx10_1_generic__)
  s_lshr_b32 ttmp2, ttmp11, 9
  s_and_b32 ttmp3, ttmp2, 0x3f8000
  s_lshr_b32 ttmp2, ttmp11, 6
  s_and_b32 ttmp2, ttmp2, 0x2000000
  s_or_b32 ttmp2, ttmp2, ttmp3
  s_setreg_b32 hwreg(HW_REG_IB_STS), ttmp2
#endif
  // EXECZ and VCCZ follow only from writes to their registers.
  s_and_b64 exec, exec, exec
  s_and_b64 vcc, vcc, vcc
#if defined(__GFX12__)
  // Bit 2 says that a barrier has completed, and may have changed since the status was saved.
  s_setreg_b32 hwreg(HW_REG_STATE_PRIV, 0, 2), ttmp12
  s_lshr_b32 ttmp12, ttmp12, 3
  s_setreg_b32 hwreg(HW_REG_STATE_PRIV, 3, 29), ttmp12
#else
  s_setreg_b32 hwreg(HW_REG_STATUS), ttmp12
#endif
  s_rfe_b64 ttmp[0:1]

.Lparked:
  s_nop 0
  s_branch .Lparked
.size trap_handler, . - trap_handler
